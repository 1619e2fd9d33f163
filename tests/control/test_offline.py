"""Runs on stored episodes: collecting, streaming, and stages."""

import shutil

import jax
import numpy as np
import pytest
import toy_envs
import toys

import jaxrl
from jaxrl import UserError, envs, part
from jaxrl.control import demonstrations, feeding, normalisers
from jaxrl.control.experiment import ControlExperiment
from jaxrl.data import read_episodes, write_episodes
from jaxrl.envs.spaces import Spaces
from jaxrl.run.config import check
from jaxrl.run.experiment import keys
from jaxrl.run.parts import Part

RANDOM = part(demonstrations.played, episodes=4)


def pendulum(name, **changes):
    return toy_envs.config(name, "Pendulum-v1", **{"dataset": RANDOM} | changes)


def weights_after(config, *stretches):
    made = check(config).experiment()
    state = made.init(keys(0, made.seeds).init)
    for steps in stretches:
        state, _ = made.advance(state, steps)
    return jax.tree.leaves(jax.device_get(state.arrays["agent"]))


def test_streaming_and_the_size_of_blocks_change_nothing(monkeypatch):
    resident = weights_after(pendulum("bc", seeds=2), 12)
    monkeypatch.setattr(feeding, "_LONGEST_BLOCK", 5)
    np.testing.assert_equal(weights_after(pendulum("bc", seeds=2, stream=True), 1, 11), resident)
    assert not np.array_equal(*resident[0])


def test_data_that_outgrows_the_device_is_streamed(monkeypatch):
    assert check(pendulum("bc")).experiment()._feed.resident is not None
    monkeypatch.setattr(feeding.memory, "of_device", lambda mesh: 50_000)
    assert check(pendulum("bc")).experiment()._feed.resident is None


@pytest.mark.slow
def test_collected_episodes_are_the_policys_and_train_another(cli, tmp_path):
    run = jaxrl.train(toy_envs.config("ppo", "Pendulum-v1", steps=128), tmp_path / "run")
    out = tmp_path / "a.hdf5"
    assert cli("collect", run.path, "--episodes=3", "--out", out)[0] == 0
    episodes = list(read_episodes(out))
    assert [(len(e), e.terminated, e.truncated) for e in episodes] == [(200, False, True)] * 3
    np.testing.assert_allclose(
        episodes[1].action, run.policy(episodes[1].observation[:-1]), atol=1e-5
    )
    status, _, message = cli("collect", run.path, "--episodes=3", "--out", out)
    assert status == 2 and "already exists" in message
    flags = ["control/bc:smoke", f"--config.dataset={out}", "--workdir"]
    status, _, message = cli("train", *flags, tmp_path / "b", "--config.env=CartPole-v1")
    assert status == 2 and "episode 0: observation has the shape [3]" in message
    clone = jaxrl.train(pendulum("bc", dataset=str(out)), tmp_path / "clone")
    assert clone.metrics[-1]["data/transitions"] == 600
    out.unlink()
    assert clone.policy([1.0, 0.0, 0.0]).shape == (1,)
    write_episodes(out, episodes[:2])
    with pytest.raises(UserError, match="dataset"):
        jaxrl.train(pendulum("bc", dataset=str(out), steps=80), clone.path)


def test_normalisers_are_fitted_to_the_whole_dataset():
    made = check(pendulum("bc", normalise=[normalisers.observations])).experiment()
    seen = np.concatenate([one.observation[:-1] for one in made.dataset(made._spaces)])
    moments = made.init(jax.random.key(0)).arrays["normalisers"]["observations"]
    np.testing.assert_allclose(moments.mean[0], seen.mean(0), atol=1e-5)
    np.testing.assert_allclose(moments.variance[0], seen.var(0), rtol=1e-4)


def test_a_batch_takes_its_share_from_the_dataset():
    def spy(spaces):
        def update(state, sample, key, clock):
            return state, {"stored": sample.steps.reward == 7}

        def act(state, memory, seen, key, step):
            return memory, 0 * seen

        return jaxrl.control.Agent(init=lambda key: (), act=act, update=update, window=1)

    def sevens(spaces):
        return [jaxrl.data.Episode(observation=[[0.0], [1.0]], action=[[0.0]], reward=[7.0])]

    config = toy_envs.config("sac", part(toy_envs.counter, continuous=True), dataset=sevens)
    config.update(agent=part(spy), dataset_share=0.25)
    assert toy_envs.trained(config, 100)[2]["train/stored"] == 0.25


def staged(**changes):
    """Data from a stage, IQL on it as a second, and SAC from IQL's weights."""
    offline = toy_envs.config("iql", None, checkpoint_every=20, log_every=10)
    offline.dataset = toy_envs.config("ppo", None, steps=128, export_episodes=2)
    shared = {"normalise": offline.normalise, "random_warmup": False, "checkpoint_every": 120}
    return toy_envs.config("sac", "Pendulum-v1", start=offline, **shared | changes)


@pytest.mark.slow
def test_a_run_resumes_exactly_within_either_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE", str(tmp_path / "cache"))
    whole, advance = jaxrl.train(staged(), tmp_path / "whole"), ControlExperiment.advance
    shutil.rmtree(tmp_path / "cache/stages")
    faults, begun = {("Offline", 30), ("OffPolicy", 120)}, []

    def fragile(self, state, steps):
        if (now := (type(self).__name__, state.records["step"])) in faults:
            faults.remove(now)
            raise RuntimeError("a power cut")
        begun.append(now)
        return advance(self, state, steps)

    monkeypatch.setattr(ControlExperiment, "advance", fragile)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="power cut"):
            jaxrl.train(staged(), tmp_path / "cut")
    cut = jaxrl.train(staged(), tmp_path / "cut")
    assert begun.count(("Offline", 0)) == begun.count(("OffPolicy", 0)) == 1
    assert toys.timeless(cut) == toys.timeless(whole)
    assert toys.saved_arrays(cut) == toys.saved_arrays(whole)


@pytest.mark.slow
def test_sac_starts_as_the_offline_policy_ended(tmp_path):
    offline = jaxrl.train(pendulum("iql"), tmp_path / "offline")
    config = toy_envs.config("sac", "Pendulum-v1", start=str(offline.path), steps=0)
    with pytest.raises(UserError, match="config.normalise must be as in config.start"):
        jaxrl.train(config, tmp_path / "online")
    config.normalise = [normalisers.observations]
    seen = np.random.default_rng(0).normal(size=(5, 3))
    online = jaxrl.train(config, tmp_path / "online")
    np.testing.assert_allclose(online.policy(seen), offline.policy(seen), atol=1e-6)
    config.agent.torso.widths = [8]
    with pytest.raises(UserError, match=r"agent.actor.* is \[16\], but this run's is \[8\]"):
        jaxrl.train(config, tmp_path / "narrow")


@pytest.mark.parametrize(
    ("changes", "message"),
    [({}, "export_episodes"), ({"export_episodes": 1, "seeds": 2}, "one seed")],
)
def test_an_unfit_stage_is_refused_before_it_trains(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.train(pendulum("bc", dataset=toy_envs.config("ppo", None, **changes)), tmp_path)


def test_the_scripts_solve_their_tasks():
    def returns(env, script):
        spaces = Spaces(env().observation_space, env().action_space)
        played = demonstrations.played(spaces, env=env, script=script, episodes=32)
        return [one.reward.sum() for one in played]

    layout = {"layout": ("S.#G", "#.#.", "#...")}
    assert (
        min(returns(Part(envs.point_maze, layout), Part(demonstrations.shortest_path, layout))) == 1
    )
    assert np.mean(returns(Part(envs.pendulum), demonstrations.swing_up)) > -200
