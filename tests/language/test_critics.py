"""Value heads, and the frozen models that parts consult."""

import dataclasses

import numpy as np
import optax
import pytest
import scripted
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import advantages, batch_reward, objectives, rewards
from jaxrl.models import value_heads
from jaxrl.papers import stable_reinforce
from jaxrl.tasks.rewards import cannot_hang


@cannot_hang
def by_prompt(*, prompt):
    return 1.0 if prompt[0] in "ab" else -0.5


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param(
            {"value": part(value_heads.hl_gauss, low=-1, high=2, bins=9), "lora": "lora"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_value_head_learns_what_each_prompt_earns(changes):
    lines, _ = scripted.steps(
        60,
        reward=by_prompt,
        advantage=part(advantages.gae, trace_decay=1.0),
        objective=part(objectives.entropy_bonus, coefficient=0.0),
        penalty=part(objectives.value_loss, coefficient=1.0, clip=None),
        optimizer=part(optax.adam, learning_rate=2e-2),
        prompts=6,
        **changes,
    )
    first, last = lines[0]["batches"], lines[-1]["batches"]
    errors = [
        np.abs(own["old_value"] - own["reward"][:, None])[own["mask"]].mean()
        for own in (first, last)
    ]
    assert errors[0] > 0.4 and errors[1] < 0.15


def test_distillation_descends_the_divergence_from_the_teacher():
    teach = part(advantages.distillation, teacher=part(toys.model, seed=1))
    lines, _ = scripted.steps(40, advantage=teach, prompts=6)
    first = lines[0]["batches"]
    own = scripted.own_tokens(first, 3)
    expected = toys.plain_logprobs(*own, of=toys.model(seed=1)) - toys.plain_logprobs(*own)
    np.testing.assert_allclose(first["advantage"][3, : len(expected)], expected, atol=1e-4)
    divergence = [line["train/teacher_kl"] for line in lines]
    assert np.mean(divergence[-5:]) < np.mean(divergence[:2]) / 3


def test_a_teacher_must_share_the_vocabulary_and_have_weights():
    def other():
        return dataclasses.replace(toys.model(), tokenizer=jaxrl.models.from_scratch().tokenizer)

    for teacher, fault in (
        (other, "and config.model must have the same"),
        ("from_scratch", "has no weights"),
    ):
        with pytest.raises(UserError, match=f"the teacher of distillation {fault}"):
            scripted.steps(1, advantage=part(advantages.distillation, teacher=teacher))


def test_a_run_does_not_resume_with_another_teacher(tmp_path, monkeypatch):
    def teacher():
        return toys.model(seed=toys.teachers_seed)

    config = toys.config(advantage=part(advantages.distillation, teacher=teacher), steps=0)
    monkeypatch.setattr(toys, "teachers_seed", 1, raising=False)
    jaxrl.train(config, tmp_path)
    monkeypatch.setattr(toys, "teachers_seed", 2)
    config.steps = 1
    with pytest.raises(UserError, match="weights of the teacher of distillation"):
        jaxrl.train(config, tmp_path)


def test_a_judge_gives_the_odds_of_yes_over_no_and_consistency_pays_only_successes():
    asking = {
        "model": part(toys.model, seed=1),
        "question": "{answer} {completion}",
        "yes": "b",
        "no": "d",
    }
    given = [
        scripted.begins_with,
        part(rewards.judge, **asking),
        part(stable_reinforce.consistent, **asking),
    ]
    using, *_ = scripted.context(reward=given)
    batch, judge = using.sample(using.propose(12), reward=True), toys.model(seed=1)
    for row in (0, 9, 30):
        ids = judge.tokenizer.encode(
            f"{batch.problem[row].columns['answer']} {batch.completion[row]}"
        )
        yes, no = (np.exp(toys.plain_logprobs(ids, [word], of=judge))[0] for word in (2, 4))
        assert batch["reward/judge"][row] == pytest.approx(yes / (yes + no), abs=1e-4)
    right, approved = batch["reward/begins_with"] > 0, batch["reward/judge"] > 0.5
    assert (batch["reward/consistent"] == right & approved).all()
    assert (right & approved).any() and (right != approved).any()


@batch_reward
def one_short(batch, context):
    return np.zeros(len(batch.group) - 1)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("judge", "judge needs a value for its option 'model'"),
        (
            part(rewards.judge, model=toys.model, question="{typo}"),
            "KeyError.*may name answer, prompt",
        ),
        (part(rewards.reward_model, model=toys.model), "is a language model, where a reward model"),
        (one_short, r"one_short gave the shape \(7,\) for 8"),
    ],
)
def test_a_faulty_batch_reward_is_named(reward, message):
    with pytest.raises(UserError, match=message):
        scripted.steps(1, reward=reward)
