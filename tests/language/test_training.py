"""Whole steps and runs on the toy model."""

import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import Supervised, advantages, decoding, learner, objectives
from jaxrl.ops import Term
from jaxrl.tasks import Problem, Task
from jaxrl.tasks.rewards import cannot_hang


def first_step(**changes):
    experiment = toys.experiment(dump_every=1, **changes)
    return experiment.step(experiment.init(jax.random.key(0)))[1]


@pytest.mark.parametrize("changes", [{}, {"lora": "lora"}, {"dtype": "bfloat16"}])
def test_training_raises_the_reward(tmp_path, changes):
    run = jaxrl.train(toys.config(steps=30, prompts=4, **changes), tmp_path)
    rewards = [line["train/reward"] for line in run.metrics[1:]]
    assert np.mean(rewards[-5:]) > np.mean(rewards[:5]) + 2


def test_the_metrics_agree_with_the_dumped_batch(tmp_path):
    run = jaxrl.train(toys.config(penalty="kl", dump_every=3, temperature=1.5), tmp_path)
    batch, line = np.load(tmp_path / "batches" / "3.npz"), run.metrics[3]
    mask, gap = batch["mask"], batch["old_logprob"] - batch["reference_logprob"]
    expected = {
        "reward": np.mean([text.split().count("a") for text in batch["completion"]]),
        "length": mask.sum() / 8,
        "stopped": np.mean(
            [row[n - 1] == 0 for row, n in zip(batch["tokens"], batch["length"], strict=True)]
        ),
        "equal_reward_groups": np.mean(np.ptp(batch["reward"].reshape(2, 4), axis=1) == 0),
        "entropy": batch["old_entropy"][mask].mean(),
        "kl": (np.exp(-gap) + gap - 1)[mask].mean(),
        "clip_fraction": 0,
    }
    assert {name: line[f"train/{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert run.metrics[1]["train/kl"] < 1e-8 < line["train/kl"]
    assert line["train/mismatch_max"] < 1e-3
    phases = [line[f"time/{phase}"] for phase in ("sample", "reward", "score", "update")]
    assert 0 < sum(phases) <= line["time/step"]
    assert [s["completion"] for s in run.samples if s["step"] == 3] == list(batch["completion"][:4])


def test_clipping_acts_once_a_batch_is_used_again():
    metrics = first_step(epochs=3, minibatches=2, reward="length")
    assert metrics["train/clip_fraction"] > 0
    assert metrics["train/mismatch_max"] < 1e-3


@pytest.mark.parametrize("changes", [{"top_k": 2}, {"top_p": 0.6}])
def test_a_truncated_sampler_needs_a_correction(changes):
    with pytest.raises(UserError, match=f"{next(iter(changes))} makes samples off-policy"):
        toys.experiment(**changes)
    metrics = first_step(correction="truncated_importance", **changes)
    batch = metrics["batches"]
    ratio = np.exp(batch["old_logprob"] - batch["sampler_logprob"])
    np.testing.assert_allclose(batch["weight"][batch["mask"]], ratio[batch["mask"]], rtol=1e-5)
    assert metrics["train/mismatch"] > 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group_size": 1}, "group_relative needs a config.group_size of at least 2"),
        ({"minibatches": 3}, "exceeds config.prompts"),
        ({"reward_weights": [1, 2]}, "1 rewards and .* 2 weights"),
        ({"max_prompt_tokens": 3}, "rows, row \\d+: the prompt has 4 tokens"),
        ({"advantage": lambda state, batch, context: batch}, "must return \\(state, batch\\)"),
        ({"reward": lambda *, completion, level: 0}, "needs 'level'"),
        ({"optimizer": "adafactor"}, "learning_rate must be a number"),
        ({"shaping": lambda state, batch, context: ({1}, batch)}, "config.shaping.lambda is a set"),
        ({"shaping": lambda state, batch, context: (context.key(), batch)}, "cannot hold"),
    ],
)
def test_a_config_that_cannot_work_is_explained(changes, message):
    with pytest.raises(UserError, match=message):
        first_step(**changes)


def test_later_steps_compile_nothing_and_keep_the_types_of_the_state():
    decaying = part(jaxrl.schedules.cosine, peak=1e-2)
    experiment = toys.experiment(
        optimizer=part(optax.adam, learning_rate=decaying),
        objective=part(objectives.clipped, high=decaying),
    )
    state = experiment.init(jax.random.key(0))
    types = jax.tree.map(jax.typeof, state.arrays)
    chex.assert_trees_all_equal_shapes_and_dtypes(state.arrays, experiment.abstract_arrays())
    compiled = []
    for _ in range(8):
        state, _ = experiment.step(state)
        compiled.append((learner.update._cache_size(), decoding.decode._cache_size()))
        assert jax.tree.map(jax.typeof, state.arrays) == types
    assert len(set(compiled)) == 1


@cannot_hang
def blind_to_b(*, completion):
    return None if "b" in completion else len(completion)


def test_rewards_are_weighted_and_unscored_samples_carry_no_loss():
    metrics = first_step(reward=[toys.count_a, blind_to_b], reward_weights=[2, 0.5], group_size=8)
    batch = metrics["batches"]
    unscored = np.array(["b" in text for text in batch["completion"]])
    assert 0 < unscored.sum() == metrics["train/reward_failures/no_value"] < 16
    assert metrics["train/unscored"] == unscored.mean()
    assert not batch["mask"][unscored].any()
    assert not batch["advantage"][unscored].any()
    total = 2 * batch["reward/count_a"] + 0.5 * batch["reward/blind_to_b"]
    assert metrics["train/reward"] == pytest.approx(total[~unscored].mean())
    assert metrics["train/reward/count_a"] == pytest.approx(batch["reward/count_a"].mean())


def by_length(values):
    return cannot_hang(lambda *, completion: values[len(completion.split()) % 2])


def test_rewards_with_equal_sums_give_no_advantage():
    batch = first_step(reward=[by_length([10.1, 10.2]), by_length([0.1, 0])])["batches"]
    assert len(set(batch["reward/lambda"])) == 2
    assert not batch["advantage"].any()


def test_an_unscored_sample_does_not_spoil_an_advantage_of_your_own():
    def centred(state, batch, context):
        return state, batch.replace(advantage=batch.reward - np.nanmean(batch.reward))

    @jaxrl.language.batch_reward
    def fails_once(batch, context):
        return np.r_[np.nan, 1:8]

    metrics = first_step(advantage=centred, reward=fails_once)
    assert metrics["train/unscored"] == 1 / 8
    assert metrics["train/grad_norm"] > 0 == metrics["train/skipped_updates"]


def test_a_correction_of_your_own_counts_and_a_mere_penalty_does_not():
    toys.experiment(top_k=2, correction=lambda state, batch, context: (state, batch))
    with pytest.raises(UserError, match="WEIGHS_FOR_SAMPLER"):
        toys.experiment(top_k=2, penalty="rec.opmd")


def logs_entropy(state, batch, context):
    context.log("entropy", 1)
    return state, batch


@pytest.mark.parametrize(
    "changes",
    [{"shaping": logs_entropy}, {"penalty": lambda b: {"length": Term(b.entropy, b.mask)}}],
)
def test_no_metric_replaces_another(changes):
    with pytest.raises(UserError, match="Two things are logged as train/"):
        first_step(**changes)


def not_a_number(state, batch, context):
    return state, batch.replace(advantage=batch.reward * np.nan)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": [by_length([1, None]), by_length([None, 1])]}, "8 of 8 samples went unscored"),
        ({"advantage": not_a_number}, "No loss or gradient was finite"),
    ],
)
def test_a_run_that_cannot_learn_stops(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.train(toys.config(steps=9, **changes), tmp_path)


class Curriculum(Task):
    """Its prompts grow with the rewards that it has heard."""

    def propose(self, state, count, seed):
        return state, [Problem("a " * (1 + int(state or 0) % 7))] * count

    def observe(self, state, problems, rewards):
        return (state or 0) + sum(rewards)

    def held_out(self, count):
        return [Problem("b")]


def running_baseline(state, batch, context):
    state = 0.5 * (np.zeros(1) if state is None else state) + batch.reward.mean()
    noise = jax.random.normal(context.key(), batch.mask.shape)
    context.log("baseline", state[0])
    return state, batch.replace(advantage=batch.advantage - state + noise)


@pytest.mark.parametrize(
    "changes",
    [
        {"penalty": "kl", "minibatches": 2, "lora": "lora"},
        {"task": Curriculum, "advantage": [advantages.group_relative, running_baseline]},
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, changes):
    whole = jaxrl.train(toys.config(steps=6, **changes), tmp_path / "whole")
    jaxrl.train(toys.config(steps=3, **changes), tmp_path / "parts")
    resumed = jaxrl.train(toys.config(steps=6, **changes), tmp_path / "parts")
    assert toys.timeless(resumed) == toys.timeless(whole)
    assert toys.saved_arrays(resumed) == toys.saved_arrays(whole)


def demonstrations():
    return [{"prompt": f"{a} {b}", "answer": "a b c"} for a in "defg" for b in "defg"]


def test_supervised_training_learns_the_answer_and_to_stop(tmp_path):
    config = jaxrl.new_config(
        Supervised,
        model=toys.model,
        task=demonstrations,
        optimizer=part(optax.adam, learning_rate=2e-2),
        max_new_tokens=6,
        steps=30,
        eval_temperature=0,
    )
    first, *_, last = jaxrl.train(config, tmp_path).metrics
    held_out = jaxrl.tasks.rows.as_task(demonstrations, "").held_out(99)
    prompts = [toys.model().tokenizer.encode(problem.prompt) for problem in held_out]
    expected = -np.mean([toys.plain_logprobs(prompt, [1, 2, 3, 0]) for prompt in prompts])
    assert first["eval/loss"] == pytest.approx(expected, rel=1e-4)
    assert (first["eval/success"], last["eval/success"]) == (0, 1)


@dataclasses.dataclass(frozen=True)
class OneAttention:
    """A network that shares no code with the built-in transformer."""

    vocab_size: int = 8
    layers: int = 1
    kv_heads: int = 1
    head_dim: int = 4

    def init(self, key):
        return dict(zip(("words", "places"), jax.random.normal(key, (2, 16, 4)), strict=True))

    def apply(self, variables, tokens, positions, attend, cache=None, *, remat=False):
        x = variables["params"]["words"][tokens] + variables["params"]["places"][positions]
        mixed, cache = attend(cache, 0, *[x[:, :, None]] * 3)
        return x + mixed[:, :, 0], cache

    def head(self, variables):
        return variables["params"]["words"][:8]


def own_model():
    return jaxrl.models.LanguageModel(network=OneAttention(), tokenizer=toys.model().tokenizer)


def test_a_users_own_network_trains_and_exports(tmp_path):
    run = jaxrl.train(toys.config(model=f"{__file__}:own_model"), tmp_path / "run")
    assert max(line["train/mismatch_max"] for line in run.metrics[1:]) < 1e-3
    assert (run.export(tmp_path / "out") / "model.safetensors").exists()
