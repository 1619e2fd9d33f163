"""RND, snapshots, and Q-learning with a memory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy_envs

import jaxrl
from jaxrl import UserError, envs, part
from jaxrl.control import Agent, agents, demonstrations, targets
from jaxrl.control.agent import Clock, Rollout
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.envs.vector import DeviceVector
from jaxrl.models import torsos
from jaxrl.papers import few_runs, rnd, snapshots

KEY, CLOCK = jax.random.key(0), Clock(np.float32(0), np.uint32(0))
SPACES = Spaces(Box(-9, 9, (3,)), Discrete(2))


def steps(rng, shape=(6, 2)):
    (seen, reached), ends = rng.normal(size=(2, *shape, 3)), rng.random((2, *shape)) < 0.3
    return Transition(seen, np.zeros(shape, int), rng.normal(size=shape), *ends, reached, ends[1])


def test_a_second_stream_has_its_own_discount_and_runs_through_episode_ends():
    rng, sgd = np.random.default_rng(0), functools.partial(optax.sgd, 1.0)
    options = {"epochs": 1, "minibatches": 1, "max_grad_norm": None, "whiten": False}
    options |= {"torso": lambda: torsos.mlp(widths=()), "optimizer": sgd, "trace_decay": 0.7}
    agent = agents.ppo(SPACES, bonus=lambda: targets.separate(discount=0.5), **options)
    old, t, bonus = agent.init(KEY), steps(rng), rng.normal(size=(6, 2))
    kernel = np.asarray(old.weights["critic"]["head"]["params"]["kernel"])
    value, onward = (t.observation @ kernel).T, (t.next_observation @ kernel).T
    outer = t.reward + 0.99 * onward[0].T * ~t.terminated - value[0].T
    inner = bonus + 0.5 * np.r_[value[1].T[1:], onward[1].T[-1:]] - value[1].T
    for time in reversed(range(5)):
        outer[time] += 0.99 * 0.7 * ~t.last[time] * outer[time + 1]
        inner[time] += 0.5 * 0.7 * inner[time + 1]
    rollout = Rollout(t, ((), ()), bonus)
    new, metrics = agent.update(old, rollout, KEY, CLOCK)
    moved = new.weights["critic"]["head"]["params"]["bias"]
    np.testing.assert_allclose(moved, [outer.mean() / 2, inner.mean() / 2], atol=1e-5)
    np.testing.assert_allclose(metrics["policy_loss"], -(outer + inner).mean(), atol=1e-5)
    np.testing.assert_allclose(agent.value_error(old, rollout), abs(outer), atol=1e-5)
    with pytest.raises(UserError, match="nothing pays one"):
        agent.update(old, rollout._replace(bonus=None), KEY, CLOCK)


@pytest.mark.parametrize("apart", [True, False])
def test_rnd_pays_for_what_is_new_in_units_of_its_discounted_sum(apart):
    def listener(spaces):
        def update(state, data, key, clock):
            return state, {"heard": (data.steps.reward, data.bonus)}

        return Agent(init=lambda key: (), act=None, update=update, values_bonus=apart)

    adam = functools.partial(optax.adam, 1e-2)
    agent = rnd.curious(SPACES, agent=listener, discount=0.9, optimizer=adam)
    rng, update = np.random.default_rng(0), jax.jit(agent.update)
    state, metrics = update(agent.init(KEY), Rollout(t := steps(rng), ()), KEY, CLOCK)
    novelty, (reward, bonus) = np.asarray(metrics["novelty"]), metrics["heard"]
    sums = [sum(0.9 ** (i - j) * novelty[j] for j in range(i + 1)) for i in range(6)]
    paid = 0.5 * novelty / np.std(sums)
    np.testing.assert_allclose(reward, t.reward + paid * (not apart), rtol=1e-4, atol=1e-6)
    assert np.allclose(bonus, paid, rtol=1e-4) if apart else bonus is None
    state, metrics = update(state, Rollout(t, ()), KEY, CLOCK)
    for row, before in zip(metrics["novelty"], [np.mean(sums[-1])] + [None] * 5, strict=True):
        sums.append(row + 0.9 * (sums[-1] if before is None else before))
    np.testing.assert_allclose(metrics["bonus"], 0.5 * metrics["novelty"] / np.std(sums), 1e-4)
    for _ in range(100):
        state, metrics = update(state, Rollout(t, ()), KEY, CLOCK)
    fresh = update(state, Rollout(steps(rng), ()), KEY, CLOCK)[1]["bonus"]
    assert fresh.mean() > 10 * metrics["bonus"].mean()


def test_rnd_ignores_the_units_of_observations_and_what_replay_has_not_written():
    def listener(spaces):
        def error(state, rollout):
            return rollout.steps.reward

        return Agent(
            init=lambda key: (), act=None, update=lambda s, *rest: (s, {}), value_error=error
        )

    agent, t = rnd.curious(SPACES, agent=listener), steps(np.random.default_rng(0))
    written, found = np.arange(12).reshape(6, 2) < 7, []
    for seen in (t.next_observation, np.where(written[..., None], 5 + 9 * t.next_observation, 99)):
        sample = Sequences.of(t._replace(next_observation=seen), written, None, None)
        found.append(jax.jit(agent.update)(agent.init(KEY), sample, KEY, CLOCK))
    np.testing.assert_allclose(*(own[1]["bonus"][written] for own in found), rtol=1e-3)
    assert (agent.value_error(found[0][0], Rollout(t, ())) > t.reward + 1e-6).all()


def lane():
    """A teacher's return from step `t` is 1 for 10 <= t < 20, and 0 from then on."""

    def step(key, age, action, params):
        return envs.Step(age + 1, jnp.array([age + 1.0]), age == 19, age == 49)

    made = toy_envs.counter(max_steps=60)
    return envs.Environment(**vars(made) | {"step": step, "observation_space": Box(0, 999, (1,))})


def test_snapshots_are_drawn_by_cluster_and_cut_short_but_only_early_and_in_training():
    options = {"until": 100, "clusters": 2, "length": 3, "discount": 1.0, "episodes": 2}
    env = snapshots.from_snapshots(env=lane, teacher=demonstrations.random, **options)

    def starts(params):
        vector = DeviceVector(envs.Environment(**vars(env) | {"params": params}), 3000)
        position = first = vector.reset(KEY, 0)
        for _ in range(3):
            position, result = vector.step(KEY, 0, position, jnp.zeros(3000, int))
        assert not result.terminated.any()
        return np.bincount(first.state[0][0] // 10, minlength=5) / 3000, result.truncated.mean()

    shares, cut = starts(early := env.schedule(env.params, 99.0))
    np.testing.assert_allclose(shares, [1 / 4, 1 / 4, 1 / 6, 1 / 6, 1 / 6], atol=0.03)
    assert cut == 1
    for params in (env.schedule(env.params, 100.0), env.examined(early)):
        shares, cut = starts(params)
        assert (shares[0], cut) == (1, 0)


def test_any_agent_takes_snapshots_from_a_stage_and_is_examined_without_them(tmp_path):
    teacher = toy_envs.config("dqn", lane, steps=20)
    env = part(snapshots.from_snapshots, env=lane, teacher=teacher, length=5)
    config = toy_envs.config("ppo", env, steps=128, eval_episodes=2)
    last = jaxrl.train(config, tmp_path).metrics[-1]
    assert (last["train/length"], last["train/from_snapshot"], last["eval/length"]) == (5, 1, 50)


def test_drqn_bootstraps_unless_an_episode_terminates_and_skips_those_it_joins_late():
    agent = agents.drqn(SPACES, torso=lambda: torsos.mlp(widths=()), discount=0.7)
    state, t = agent.init(KEY), steps(np.random.default_rng(3), (4, 6))
    kernel = np.asarray(state.online.weights["head"]["params"]["kernel"])
    onward = (t.next_observation @ kernel).max(axis=2) * ~t.terminated
    errors = (t.reward + 0.7 * onward - (t.observation @ kernel)[..., 0])[t.first.cumsum(1) > 0]
    sample = Sequences.of(t, np.ones((4, 6), bool), np.ones(4), None)
    metrics = jax.jit(agent.update)(state, sample, KEY, CLOCK)[1]
    assert 0 < len(errors) < 24
    np.testing.assert_allclose(metrics["critic_loss"], np.mean(errors**2), rtol=1e-5)


@pytest.mark.parametrize("remembers", [True, False])
def test_drqn_recalls_only_with_a_memory(remembers):
    agent = {"window": 6, "epsilon": 0.3, "optimizer": part(optax.adam, learning_rate=0.01)}
    config = toy_envs.config("drqn", toy_envs.recall, agent, eval_episodes=200, batch_size=16)
    if remembers:
        config.agent.torso = part(torsos.recurrent, width=8, encoder=toy_envs.SMALL)
    experiment, state, _ = toy_envs.trained(config, 2000)
    score = experiment.evaluate(state, KEY)["eval/return"]
    assert score == pytest.approx(1 if remembers else 0.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_rnd_serves_agents_that_replay(name):
    """The observations must vary: a constant is standardised to 0, where all networks agree."""
    config = toy_envs.config(name, part(toy_envs.counter, continuous=name == "sac"))
    config.agent = part(rnd.curious, agent=config.agent)
    assert toy_envs.trained(config, 300)[2]["train/bonus"] > 0


def test_a_reversal_is_chosen_on_some_seeds_and_judged_on_the_others():
    scores = [[5, 5], [3, 9], [9, 0], [1, 9], [2, 7], [4, 6]]
    found = few_runs.reversal({str(i): np.array(own) for i, own in enumerate(scores)})
    assert [own.tolist() for own in found.values()] == [[0], [4], [1]]
