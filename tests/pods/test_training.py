"""Language and control over two processes, against one."""

import collections

import chex
import jax
import numpy as np
import pytest
import toys

import jaxrl
from jaxrl.run import folder
from jaxrl.run.checkpoints import Checkpoints


def weights(path):
    """Every array of the newest checkpoint but the keys, on the host."""
    with jaxrl.open_run(path)._restored(None, {}) as (experiment, *_):
        abstract = experiment.abstract_model()
    abstract.pop("key", None)
    arrays = Checkpoints(folder.shelf(path), {}).restore(abstract, partial=True)[1].arrays
    return jax.device_get(arrays)


def test_language_gives_one_processs_update_on_a_fixed_batch(train, tmp_path):
    train("fixed", tmp_path / "two", "mesh.fsdp=2", devices=2)
    train("fixed", tmp_path / "one", hosts=1)
    two, one = weights(tmp_path / "two"), weights(tmp_path / "one")
    chex.assert_trees_all_close(two, one, atol=1e-6)
    moved = one["policy"].weights["params"]["embedding"] - toys.model().load()["embedding"]
    assert np.abs(moved).max() > 1e-3


def test_language_learns_scores_only_its_own_and_resumes_on_other_counts(train, tmp_path):
    run = tmp_path / "run"
    for hosts, steps in ((2, 15), (1, 20)):
        train("language", run, f"steps={steps}", hosts=hosts)
    train("language", tmp_path / "alone", hosts=1)
    lines, alone = jaxrl.open_run(run).metrics, jaxrl.open_run(tmp_path / "alone").metrics
    rewards = [line["train/reward"] for line in lines[1:]]
    assert [line["step"] for line in lines] == list(range(21))
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 2
    assert rewards == [line["train/reward"] for line in alone[1:]]  # the same data and draws
    first, second, whole = (
        (tmp_path / f"scored_{name}").read_text().splitlines()
        for name in ("0_of_2", "1_of_2", "0_of_1")
    )
    assert len(first) == len(second) == 15 * 8 and first[:8] != second[:8]
    assert collections.Counter(first[:8] + second[:8]) == collections.Counter(whole[5 * 16 :][:16])


def test_an_asynchronous_agent_resumes_and_takes_one_processs_steps(train, tmp_path):
    for steps in (2, 4):
        train("asynchronous", tmp_path / "two", f"steps={steps}", "mesh.fsdp=2", devices=2)
    train("asynchronous", tmp_path / "one", "steps=4", "sampler_share=0", hosts=1)
    two, one = (jaxrl.open_run(tmp_path / name) for name in ("two", "one"))
    assert [own["messages"] for own in two.samples] == [own["messages"] for own in one.samples]
    chex.assert_trees_all_close(weights(two.path), weights(one.path), atol=1e-4)
    assert all((tmp_path / f"stepped_{host}_of_2").exists() for host in (0, 1))


@pytest.mark.parametrize("seeds", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_control_gives_one_processs_update_learns_and_resumes_on_one(train, tmp_path, seeds):
    def seed_folders(name):
        return [own.path for own in jaxrl.open_run(tmp_path / name).seeds.values()]

    flags = [f"seeds={seeds}", "eval_every=0", "checkpoint_every=0"]
    train("control", tmp_path / "two", *flags, "steps=1", devices=2)
    train("control", tmp_path / "one", *flags, "steps=1", hosts=1)
    for two, one in zip(seed_folders("two"), seed_folders("one"), strict=True):
        chex.assert_trees_all_close(weights(two), weights(one), atol=1e-5)
    train("control", tmp_path / "one", *flags, "steps=6400", devices=2)
    train("control", tmp_path / "one", *flags, "steps=6500", hosts=1)
    returns = [
        line["eval/return"]
        for line in jaxrl.open_run(tmp_path / "one").metrics
        if "eval/return" in line
    ]
    assert returns[0] < -1 and min(returns[-2:]) > -0.3
