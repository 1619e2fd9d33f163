import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_envs

from jaxrl.control import normalisers
from jaxrl.control.collection import Collector
from jaxrl.envs import Box, Discrete, Environment, Step
from jaxrl.envs.adapters import from_gymnasium
from jaxrl.envs.host import HostVector
from jaxrl.envs.vector import DeviceVector

KEY, LANE = jax.random.key(0), np.int32(0)


class Counter(gymnasium.Env):
    """Reuses one array for all its observations, as some environments do."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, ends_at):
        self.ends_at, self.age = ends_at, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.age[:] = 0
        return self.age, {}

    def step(self, action):
        assert action in self.action_space
        self.age += 1
        return self.age, 1.0, self.age[0] == self.ends_at, False, {}


def on_device(ends_at):
    return DeviceVector(toy_envs.counter(ends_at=ends_at), 2)


def on_host(ends_at):
    made = from_gymnasium(lambda mode: gymnasium.wrappers.TimeLimit(Counter(ends_at), 3))
    return HostVector(made, 2)


def count_steps(memory, observation, key):
    return memory + 1, (memory[:, 0] > 0).astype(int)


def collect(vector, length=7):
    actions = (vector.env if isinstance(vector, DeviceVector) else vector._env).action_space
    collector = Collector(vector, actions, lambda count: jnp.zeros((count, 1)))
    return collector.rollout(collector.start(KEY, LANE), count_steps, KEY, LANE, length)


@pytest.mark.parametrize("vector", [on_device, on_host])
@pytest.mark.parametrize(("ends_at", "length"), [(2, 2), (3, 3), (9, 3)])
def test_transitions_hold_the_true_last_observation_and_never_span_a_reset(vector, ends_at, length):
    _, (steps, *_), totals = collect(vector(ends_at))
    steps, age = jax.tree.map(lambda x: np.squeeze(x[:, 1]), steps), np.arange(7) % length
    np.testing.assert_array_equal(steps.observation, age)
    np.testing.assert_array_equal(steps.next_observation, age + 1)
    np.testing.assert_array_equal(steps.first, age == 0)
    np.testing.assert_array_equal(steps.terminated, age + 1 == ends_at)
    np.testing.assert_array_equal(steps.truncated, age + 1 == 3)
    np.testing.assert_array_equal(steps.action, age > 0)  # memory is cleared with each episode
    episodes = 2 * (7 // length)
    assert totals["return"] == totals["length"] == (episodes * length, episodes)


def test_evaluation_is_not_biased_toward_short_episodes():
    def step(key, left, action, params):
        return Step(left - 1, jnp.zeros(1), 1.0, left == 1)

    env = Environment(
        observation_space=Box(0, 0, (1,)),
        action_space=Discrete(2),
        reset=lambda key, params: (jax.random.choice(key, jnp.array([1, 39])), jnp.zeros(1)),
        step=step,
        max_steps=99,
    )
    collector = Collector(DeviceVector(env, 2000), Discrete(2), lambda count: jnp.zeros((count, 1)))
    results = jax.device_get(collector.evaluate(count_steps, KEY, LANE))
    assert results == pytest.approx(
        {"return": 20, "length": 20, "return_std": 19, "terminated": 1}, rel=0.07
    )


def test_rewards_are_scaled_by_the_deviation_of_the_discounted_sum_within_episodes():
    steps, normaliser = collect(on_device(9), 8)[1].steps, normalisers.rewards(discount=0.5)
    state = normaliser.init(steps)
    for piece in (slice(0, 4), slice(4, 8)):
        state = normaliser.update(state, jax.tree.map(lambda x, piece=piece: x[piece], steps))
    expected = 1 / np.std([1, 1.5, 1.75, 1, 1.5, 1.75, 1, 1.5])
    assert normaliser.reward(state, jnp.ones(())) == pytest.approx(expected, rel=1e-5)
