"""Partial rollouts, stale batches, and a sampler with devices of its own."""

import dataclasses
import itertools
import time

import chex
import jax
import numpy as np
import pytest
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import rollouts
from jaxrl.language.slots import Slots
from jaxrl.run import meshes
from jaxrl.run.config import check
from jaxrl.tasks import Problem, Task

ECHO = {"task": toys.Echo, "reward": "correct", "max_new_tokens": 28}
ONE = {"data": 1, "fsdp": 1}


def steps(count, **changes):
    """Each step's metrics, and the weights before it."""
    experiment = toys.experiment(dump_every=1, **changes)
    state = experiment.init(jax.random.key(0))
    for _ in range(count):
        weights = jax.tree.map(np.array, state.arrays["policy"].weights)
        state, metrics = experiment.step(state)
        yield metrics, weights


def recomputed(batch, row, weights):
    model = dataclasses.replace(toys.model(), load=lambda: weights["params"])
    prompt = batch["prompt"][row, -batch["prompt_length"][row] :]
    return toys.plain_logprobs(prompt, batch["tokens"][row], of=model)


@pytest.mark.parametrize(
    ("changes", "bound"),
    [
        ({"staleness": 2}, 2),
        ({"rollout": part(rollouts.partial, oversample=1.5, max_carry=1)}, 1),
        ({"rollout": part(rollouts.partial, max_carry=1), "staleness": 1, **ECHO}, 2),
    ],
)
def test_each_token_has_its_own_versions_probability_and_none_is_older_than_the_bound(
    changes, bound
):
    logs, weights = zip(*steps(7, **{"max_new_tokens": 28} | changes), strict=True)
    assert max(log["train/staleness_max"] for log in logs) == bound
    mixed = 0
    for step, batch in enumerate(log["batches"] for log in logs):
        assert batch["finished"].all() and len(batch["group"]) == 8
        versions = batch["policy_version"]
        assert (step - versions[batch["mask"]]).max() == logs[step]["train/staleness_max"]
        row = max(range(8), key=lambda row: len(set(versions[row, batch["mask"][row]])))
        for version in (own := set(versions[row, batch["mask"][row]])):
            where = batch["mask"][row] & (versions[row] == version)
            expected = recomputed(batch, row, weights[version])[where]
            np.testing.assert_allclose(batch["sampler_logprob"][row, where], expected, atol=1e-4)
        mixed += len(own) > 1
    assert bool(mixed) == ("rollout" in changes)


@pytest.mark.parametrize(("oversample", "max_carry"), [(1.5, 1), (3, 2), (3, 3)])
def test_partial_rollouts_drop_no_group_and_train_on_none_twice(oversample, max_carry):
    rollout = part(rollouts.partial, oversample=oversample, max_carry=max_carry)
    batches = [log["batches"] for log, _ in steps(10, rollout=rollout, max_new_tokens=28)]
    trained = [(b, e) for one in batches for b, e in zip(one["began"], one["episode"], strict=True)]
    assert len(set(trained)) == len(trained) == 80
    begun = np.bincount([began for began, _ in trained])
    assert begun[: 10 - max_carry].tolist() == [8 * oversample] + [8] * (9 - max_carry)
    assert max(step - one["began"].min() for step, one in enumerate(batches)) <= max_carry


@pytest.mark.parametrize(
    "changes",
    [
        {"sampler_share": 0.5},
        {"sampler_share": 0.5, "staleness": 1},
        pytest.param(
            {"sampler_share": 0.25, "mesh": {"data": 1, "fsdp": 2, "model": 2}, "lora": "lora"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"sampler_share": 0.5, "sample_mesh": {"model": 2}, "staleness": 1, "minibatches": 2},
            marks=pytest.mark.slow,
        ),
        {"rollout": part(rollouts.partial, oversample=1)},
    ],
)
def test_where_the_work_is_done_changes_nothing_so_a_bound_of_0_is_synchronous(changes):
    plain = {k: v for k, v in changes.items() if k in ("lora", "staleness", "minibatches")}
    for (log, weights), (expected, theirs) in zip(
        steps(3, **changes), steps(3, **plain), strict=True
    ):
        np.testing.assert_array_equal(log["batches"]["tokens"], expected["batches"]["tokens"])
        chex.assert_trees_all_close(weights, theirs, atol=1e-4)


def test_the_next_batch_is_sampled_on_other_devices_while_the_update_is_under_way(monkeypatch):
    order, made = [], toys.experiment(sampler_share=0.5, staleness=1)
    state = made.step(made.init(jax.random.key(0)))[0]
    begin, advance = type(made._learner).begin, Slots.advance

    def noted_begin(*arguments):
        trainable, wait = begin(*arguments)
        order.append(("begun", jax.tree.leaves(trainable)[0].devices()))
        return trainable, lambda: order.append(("waited", None)) or wait()

    def noted_advance(slots, **options):
        order.append(("sampled", slots._cache.keys.devices()))
        return advance(slots, **options)

    monkeypatch.setattr(type(made._learner), "begin", noted_begin)
    monkeypatch.setattr(Slots, "advance", noted_advance)
    made.step(state)
    assert [event for event, _ in itertools.groupby(order)] == [
        ("begun", set(jax.devices()[4:])),
        ("sampled", set(jax.devices()[:4])),
        ("waited", None),
    ]


def leaving_a_mark(*, completion, folder: str):
    open(f"{folder}/scored", "w").close()
    return len(completion)


def test_scoring_begins_while_other_sequences_are_still_being_written(tmp_path, monkeypatch):
    advance, marked = Slots.advance, []

    def patient(slots, **options):
        deadline = time.monotonic() + 60 * slots._batch.finished.any()
        while not (tmp_path / "scored").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        marked.append((tmp_path / "scored").exists())
        return advance(slots, **options)

    monkeypatch.setattr(Slots, "advance", patient)
    config = toys.config(reward=part(leaving_a_mark, folder=str(tmp_path)), sample_batch=2)
    run = jaxrl.train(config.update(steps=1, saved_samples=8) or config, tmp_path / "run")
    assert marked[-1] and not marked[0]
    assert [one["reward"] for one in run.samples] == [len(one["completion"]) for one in run.samples]


class Closures(Task):
    """Its problems hold code, and depend on all the rewards so far."""

    def propose(self, state, count, seed):
        words = [toys.WORDS[(int(state or 0) + index) % 7] for index in range(count)]
        checks = [toys.cannot_hang(lambda text, word=word: word in text) for word in words]
        return (state or 0) + 1, [Problem(w, verify=c) for w, c in zip(words, checks, strict=True)]

    def observe(self, state, problems, rewards):
        return state + sum(rewards)

    def held_out(self, count):
        return []


def hinted(state, problems, context):
    problems = [dataclasses.replace(one, prompt=f"g {one.prompt}") for one in problems]
    return rollouts.partial(state, problems, context)


@pytest.mark.parametrize(
    "changes",
    [
        {"rollout": "partial", **ECHO},
        {
            "rollout": "partial",
            **ECHO,
            "staleness": 2,
            "sampler_share": 0.5,
            "mesh": ONE,
            "sample_mesh": ONE,
        },
        {"rollout": hinted, "task": Closures, "reward": "correct", "staleness": 1},
    ],
)
def test_a_run_resumes_bit_for_bit_with_episodes_in_flight(tmp_path, changes):
    changes = changes | {"sample_batch": 5}
    whole = jaxrl.train(toys.config(steps=6, **changes), tmp_path / "whole")
    stops = [line["step"] for line in whole.metrics[1:-1] if line["train/carried_tokens"]]
    for stop in (stops[0], stops[-1], 6):
        resumed = jaxrl.train(toys.config(steps=stop, **changes), tmp_path / "parts")
    assert toys.timeless(resumed) == toys.timeless(whole)
    assert resumed.samples == whole.samples
    assert toys.saved_arrays(resumed) == toys.saved_arrays(whole)


class Fickle(toys.Echo):
    replies = itertools.count()

    def step(self, message):
        return "a " * (1 + next(self.replies) % 4), 0.0, super().step(message)[2]


def test_an_environment_is_replayed_only_on_resuming_and_must_then_repeat_itself(tmp_path, caplog):
    changes = ECHO | {"task": Fickle, "rollout": "partial", "sample_batch": 5}
    jaxrl.train(toys.config(steps=3, **changes), tmp_path)
    assert "replayed" not in caplog.text
    for stop in (4, 5, 6):
        jaxrl.train(toys.config(steps=stop, **changes), tmp_path)
    assert "it replied differently when its episode was replayed" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler_share": 0.3}, "a host has 8. Make it a multiple of 1/8"),
        ({"sampler_share": 1}, "must leave whole devices"),
        ({"rollout": part(rollouts.partial, oversample=3, max_carry=1)}, "max_carry must be"),
        ({"rollout": lambda s, p, c: (s, c.reward(c.begin(p)))}, "Only finished sequences"),
        ({"rollout": lambda s, p, c: c.finish(c.begin(p), groups=3)}, "cannot give 3 of 2 groups"),
        ({"rollout": lambda s, p, c: c.finish(c.begin(p).take([0, 1, 4]))}, "groups of one size"),
    ],
)
def test_a_schedule_that_cannot_work_is_explained(changes, message):
    with pytest.raises(UserError, match=message):
        list(steps(1, **changes))


@pytest.mark.parametrize(
    ("share", "mesh", "sample_mesh", "count"),
    [(0, 2, 4, 4), (0.5, 1, 1, 2), (0.25, 6, 1, 8), (1 / 3, 1, 2, 6)],
)
def test_a_laptop_is_split_into_as_many_devices_as_the_two_parts_need(
    share, mesh, sample_mesh, count
):
    config = toys.config(
        sampler_share=share, mesh={"data": mesh}, sample_mesh={"data": sample_mesh}
    )
    assert check(config).devices == count
    assert not share or len(meshes.divide(jax.devices()[:count], share)[0]) % sample_mesh == 0
