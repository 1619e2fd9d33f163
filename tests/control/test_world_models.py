"""The three models, and what acts and learns in them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy_envs

import jaxrl
from jaxrl import UserError, envs, part
from jaxrl.control import agents, imagination, searches
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs import Box, Discrete, Step
from jaxrl.envs.spaces import Spaces
from jaxrl.models import world_models

KEY = jax.random.key(0)
PLANE = Spaces(Box(-9, 9, (2,)), Box(-1, 1, (1,)))
SMALL = {
    "sindy": world_models.sindy,
    "ensemble": functools.partial(world_models.ensemble, torso=toy_envs.SMALL),
    "rssm": functools.partial(world_models.rssm, memory=8, blocks=2, width=8, mlp_layers=1),
}


def single_steps(seen, action, reward, reached, terminated=False):
    no = np.zeros(len(seen), bool)
    steps = Transition(seen, action, reward, no | terminated, no, reached, no)
    steps = jax.tree.map(lambda x: jnp.asarray(x)[:, None], steps)
    return Sequences.of(steps, ~no[:, None], ~no, np.arange(len(seen)))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_sindy_recovers_the_terms_of_lorenzs_system_under_control(noise):
    rng = np.random.default_rng(0)
    (x, y, z), u = rng.uniform(-10, 10, (3, 2000)), rng.uniform(-1, 1, 2000)
    change = 0.01 * np.c_[10 * (y - x) + 50 * u, x * (28 - z) - y, x * y - 8 / 3 * z + 3 * u * x]
    seen, spaces = np.c_[x, y, z], Spaces(Box(-99, 99, (3,)), PLANE.action)
    reached = seen + change + noise * rng.normal(size=seen.shape)
    data = single_steps(seen, u[:, None], -(x**2) - 0.1 * u**2, reached)
    model = world_models.sindy(spaces, threshold=5e-3)
    params, _ = jax.jit(model.update)(model.init(KEY), data, KEY, 0)
    expected = [
        {"x0": -0.1, "x1": 0.1, "u0": 0.5},
        {"x0": 0.28, "x1": -0.01, "x0 x2": -0.01},
        {"x2": -0.08 / 3, "x0 x1": 0.01, "x0 u0": 0.03},
        {"x0 x0": -1, "u0 u0": -0.1},
    ]
    for line, terms in zip(model.describe(params).splitlines(), expected, strict=True):
        words = line.partition("=")[2].replace(" +", "|+").replace(" -", "|-").split("|")[1:]
        found = {word.partition(" ")[2]: float(word.split()[0]) for word in words}
        assert found == pytest.approx(terms, rel=0.02)


def test_an_ensemble_learns_the_mean_the_noise_and_the_ends():
    rng = np.random.default_rng(0)
    seen, action = rng.uniform(-1, 1, (1024, 2)), rng.uniform(-1, 1, (1024, 1))
    reached = seen + np.c_[action / 2, rng.normal(0, 0.2, 1024)]
    data = single_steps(seen, action, 3 * seen[:, 1], reached, seen[:, 0] > 0.5)
    adam = functools.partial(optax.adam, learning_rate=1e-2)
    model = SMALL["ensemble"](PLANE, size=3, elites=2, optimizer=adam)

    def update(_, params):
        return model.update(params, data, KEY, 0)[0]

    params = jax.lax.fori_loop(0, 400, update, model.init(KEY))
    step = jax.vmap(model.step, (0, None, None, None))
    for x, ends in ((-0.2, False), (0.8, True)):
        moved = step(jax.random.split(KEY, 500), jnp.array([x, 0.1]), jnp.array([-0.6]), params)
        np.testing.assert_allclose(moved.observation.mean(0), [x - 0.3, 0.1], atol=0.06)
        np.testing.assert_allclose(moved.observation.std(0), [0, 0.2], atol=0.05)
        assert abs(moved.reward.mean() - 0.3) < 0.1 and (moved.terminated == ends).all()


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("actions", [Discrete(3), PLANE.action])
def test_a_model_is_an_environment(name, actions):
    model = SMALL[name](Spaces(PLANE.observation, actions))
    if isinstance(actions, Discrete):  # one compiled check of each is enough
        envs.check_environment(model.environment(jax.jit(model.init)(KEY), jnp.eye(2), max_steps=9))
    params, action = jax.eval_shape(model.init, KEY), actions.sample(KEY, 1)[0]
    moved = jax.eval_shape(model.step, KEY, model.blank(), action, params)
    assert [x.shape for x in moved[1:4]] == [(2,), (), ()]


class Slide(world_models.WorldModel):
    """Known dynamics: a push changes the speed, and the reward is for being at 1."""

    def init(self, key):
        return ()

    def update(self, params, sample, key, step):
        return params, {}

    def step(self, key, state, action, params):
        speed = state[1] + 0.1 * (action[0] if action.ndim else action - 1)
        reached = jnp.stack([state[0] + speed, speed])
        return Step(reached, reached, -abs(reached[0] - 1), False)


class Lottery(Slide):
    """Its rewards are mostly luck, which no action changes."""

    def step(self, key, state, action, params):
        moved = super().step(key, state, action, params)
        return moved._replace(reward=moved.reward + 10 * jax.random.normal(key))


@pytest.mark.parametrize(
    ("search", "actions", "model"),
    [
        (searches.cem, Discrete(3), Slide),
        (functools.partial(searches.mppi, temperature=0.2), PLANE.action, Lottery),
    ],
)
def test_a_planner_brakes_in_time_in_a_known_model(search, actions, model):
    spaces = Spaces(PLANE.observation, actions)
    agent = agents.planner(spaces, model=model, search=search, horizon=8, candidates=200)
    env, start = Slide(spaces).environment((), jnp.zeros((1, 2))), (jnp.zeros((1, 2)),) * 2

    def act(memory, seen, key):
        return agent.act(agent.init(KEY), memory, seen, None, 0)

    places = imagination.imagine(env, start, act, KEY, 16, agent.memory).steps.next_observation
    assert abs(places[7:, 0, 0] - 1).max() < 0.15


def test_a_forecast_is_exact_in_the_true_model_and_stops_with_its_episode():
    model, rng = Slide(PLANE), np.random.default_rng(0)
    start = (jnp.asarray(rng.normal(size=(4, 2)), jnp.float32),) * 2
    env = model.environment((), start[0], max_steps=12)
    steps = imagination.imagine(
        env, start, lambda m, s, k: (m, PLANE.action.sample(k, 4)), KEY, 20
    )[0]
    found, seen = imagination.forecast(model, (), steps, KEY), np.asarray(steps.next_observation)
    assert found["forecast_error"] < 1e-10
    assert found["repeat_error"] == pytest.approx(((seen[5:12] - seen[4]) ** 2).mean(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "agent", "env"),
    [
        ("rssm", "sac", "Pendulum-v1"),
        ("sindy", "dqn", "CartPole-v1"),
        ("ensemble", "ppo", "gridworld"),
    ],
)
def test_any_agent_trains_in_any_model(tmp_path, model, agent, env):
    config = jaxrl.load_config("control/dyna:smoke")
    config.update(env=env, agent=toy_envs.config(agent, env).agent, model=part(SMALL[model]))
    config.update(imagined_length=2)
    last = jaxrl.train(config, tmp_path).metrics[-1]
    assert np.isfinite([last["train/imagined_reward"], last["eval/forecast_error"]]).all()
    assert last["train/skipped_updates"] == 0


@pytest.mark.slow
def test_the_planner_swings_up_pendulum_in_a_learned_ensemble(tmp_path):
    config = jaxrl.load_config("control/planner")
    config.update(eval_every=0, steps=1000)
    assert jaxrl.train(config, tmp_path).metrics[-1]["eval/return"] > -300


def test_sindy_refuses_a_dictionary_too_large():
    with pytest.raises(UserError, match="terms here"):
        world_models.sindy(dataclasses.replace(PLANE, observation=Box(0, 1, (64,))))
