"""Whole agents on environments whose answers are known."""

import jax
import numpy as np
import optax
import pytest
import toy_envs
from toy_envs import HIGH, LOW

from jaxrl import envs, part
from jaxrl.control import targets
from jaxrl.data import replay
from jaxrl.models import torsos, value_heads


def adam():
    return part(optax.adam, learning_rate=1e-2)


def quick(name, env, **changes):
    config = toy_envs.config(name, env, {"optimizer": adam()}, normalise=None, **changes)
    if "critic" in config.agent:
        config.agent.critic.optimizer = adam()
    return config


@pytest.mark.parametrize(
    ("terminates", "value", "worth"),
    [(True, "squared_error", 1), (False, "two_hot", 2), (False, "hl_gauss", 2)],
)
def test_time_limits_bootstrap_through_replay_and_terminations_do_not(terminates, value, worth):
    env = part(toy_envs.treadmill, terminates=terminates, continuous=False)
    config = quick("dqn", env, replay=part(replay.prioritised, capacity=200), updates=2)
    support = {} if terminates else {"low": -1, "high": 4, "bins": 21}
    config.agent.update(returns=part(targets.n_step, n=3, discount=0.5), target_every=10)
    config.agent.value = part(getattr(value_heads, value), **support)
    assert toy_envs.trained(config, 3000)[2]["train/q"] == pytest.approx(worth, abs=0.05)


@pytest.mark.parametrize("name", ["ppo", "sac", "td3"])
def test_actions_are_found_within_lopsided_bounds(name):
    config = quick(name, toy_envs.archery)
    if name == "ppo":
        config.agent.update(epochs=1, minibatches=1)
    experiment, state, _ = toy_envs.trained(config, 12_800 if name == "ppo" else 2000)
    miss = (experiment.policy(state)(np.zeros(2)) - [2.75, -25]) / (HIGH - LOW)
    assert np.abs(miss).max() < 0.15


def test_warm_up_and_acting_store_what_the_environment_was_given():
    config = quick("td3", toy_envs.archery, warmup=100)
    config.agent.noise = 2.0
    stored = jax.tree.map(lambda x: x[0], toy_envs.trained(config, 150)[1].arrays["replay"].steps)
    given = np.asarray(stored.next_observation)
    np.testing.assert_allclose(given, LOW + (stored.action + 1) / 2 * (HIGH - LOW), rtol=1e-5)
    assert ((given[:100] > LOW) & (given[:100] < HIGH)).all()
    assert (np.ptp(given[:100], axis=0) > 0.9 * (HIGH - LOW)).all()
    np.testing.assert_array_equal([given[100:].min(0), given[100:].max(0)], [LOW, HIGH])


@pytest.mark.slow
def test_a_recurrent_policy_remembers_within_an_episode(tmp_path):
    config = quick("ppo", toy_envs.recall, eval_episodes=64)
    config.agent.update(torso=part(torsos.recurrent, width=8), minibatches=2, epochs=2)
    experiment, state, _ = toy_envs.trained(config, 12_800)
    assert experiment.evaluate(state, jax.random.key(1))["eval/return"] == 1
    policy = experiment.policy(state)
    policy.export(tmp_path)
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes()))
    for coin in (0, 1):
        policy.reset()
        memory = np.zeros((1, 16), np.float32)
        for seen in np.float32([[2 * coin - 1], [0], [0]]):
            ours, (theirs, memory) = policy(seen), exported.call(seen[None], memory)
        assert ours == theirs[0] == coin


def test_a_convolutional_policy_solves_a_gridworld():
    config = quick(
        "ppo", part(envs.gridworld, layout=["S#G", "..."], max_steps=12), eval_episodes=2
    )
    config.agent.update(torso=part(torsos.conv, channels=[4], widths=[16]), minibatches=2, epochs=2)
    experiment, state, _ = toy_envs.trained(config, 6400)
    assert experiment.evaluate(state, jax.random.key(1))["eval/return"] == 1
