"""Episodes of several turns, on the toy model."""

import random
import threading
import time

import jax
import numpy as np
import pytest
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import advantages
from jaxrl.language.encoder import Encoder
from jaxrl.tasks import games
from jaxrl.tasks.rows import as_task

ECHO = {"task": toys.Echo, "reward": "correct", "max_new_tokens": 28, "saved_samples": 8}
IDS = {word: index for index, word in enumerate(["<end>", *toys.WORDS])}


def stop_at_once(logits, position, step):
    return logits.at[:, 0].set(1e4)


BRIEF = {"logit_transform": stop_at_once, "correction": "truncated_importance"}


def first_step(**changes):
    experiment = toys.experiment(**ECHO | {"dump_every": 1} | changes)
    return experiment.step(experiment.init(jax.random.key(0)))[1]


@pytest.mark.parametrize("slots", [3, 256])
def test_the_learner_sees_the_sampled_ids_and_only_the_models_carry_loss(slots):
    metrics = first_step(sample_batch=slots)
    batch = metrics["batches"]
    assert batch["turns"].max() == 3 and 0 < batch["stopped"].sum() < 8
    for row, sample in enumerate(metrics["samples"]):
        ids, own, paid = [], [], []
        for message in sample["messages"]:
            words, spoke = message["content"].split(), message["role"] == "assistant"
            ids += [IDS[word] for word in words] + [0] * spoke
            own += [spoke] * (len(words) + spoke)
            paid += [0] * len(words) + [words.count("a")] * spoke
        length, mask = batch["length"][row], batch["mask"][row]
        assert batch["tokens"][row, :length].tolist() == ids[:length]
        assert mask[:length].tolist() == own[:length] and not mask[length:].any()
        assert batch["turn_reward"][row, :length].tolist() == paid[:length]
        assert batch["reward"][row] == sum(paid[:length])
        plain = toys.plain_logprobs([IDS[word] for word in sample["prompt"].split()], ids[:length])
        np.testing.assert_allclose(
            batch["sampler_logprob"][row, mask], plain[own[:length]], atol=1e-4
        )
    assert metrics["train/mismatch_max"] < 1e-3
    assert metrics["train/tokens"] == batch["mask"].sum()


class Dawdling(toys.Echo):
    def step(self, message):
        time.sleep(random.random() / 50)
        return super().step(message)


def test_nothing_depends_on_how_long_replies_take():
    quick, slow = (
        first_step(task=env, sample_batch=3, rollout="partial", tool_patience=4)
        for env in (toys.Echo, Dawdling)
    )
    np.testing.assert_equal(quick["batches"], slow["batches"])
    assert quick["train/decode_steps"] == slow["train/decode_steps"]


def test_episodes_whose_turns_end_at_different_steps_still_wait_at_the_same_time():
    everyone = threading.Barrier(8, timeout=20)

    class Meeting(toys.Echo):
        def step(self, message):
            everyone.wait()
            return None, 1.0, True

    def unhurried(logits, position, step):
        return logits.at[:, 0].set(logits.max(axis=1) - 3 + 1e4 * (position == 50))

    changes = BRIEF | {"logit_transform": unhurried, "max_new_tokens": 56}
    metrics = first_step(task=lambda: Meeting(), **changes)
    assert (metrics["train/reward"], metrics["train/unscored"]) == (1, 0)
    assert np.ptp(metrics["batches"]["length"]) > 32 and metrics["time/replies"] > 0


class Brittle(toys.Echo):
    def step(self, message):
        if message.startswith("g"):
            raise KeyError("lost")
        return super().step(message)


def test_an_environments_fault_leaves_its_episode_unscored(caplog):
    metrics = first_step(task=Brittle, reward="length", prompts=4, saved_samples=16)
    broke = [
        sample["completion"].startswith("g") and sample["stopped"] for sample in metrics["samples"]
    ]
    assert 0 < sum(broke) == metrics["train/reward_failures/error"]
    np.testing.assert_array_equal(~metrics["batches"]["mask"].any(axis=1), broke)
    assert "its environment failed: KeyError: 'lost'" in caplog.text


def stepping(step):
    return lambda: type("Env", (toys.Echo,), {"step": lambda self, message: step()})()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda: ("a", 0), r"step must return \(reply, reward, over\)"),
        (lambda: ("a", "1", False), "seed \\d+: a reward must be a number"),
        (lambda: (3, 0, False), "a reply must be text"),
        (lambda: ("a", float("nan"), False), "a reward must be a finite number"),
        (lambda: ("zebra", 0, False), "seed \\d+, in a reply: The model has no tokens"),
        (lambda: time.sleep(30), r"ran past tool_timeout \(0.2 s\)"),
    ],
)
def test_an_environment_that_never_works_stops_the_run(step, message):
    with pytest.raises(UserError, match=message):
        first_step(task=stepping(step), tool_timeout=0.2, **BRIEF)


def test_a_reply_that_does_not_fit_cuts_the_episode_short():
    batch = first_step(task=stepping(lambda: ("a " * 10**6, 0.5, False)))["batches"]
    assert not batch["stopped"].any() and set(batch["turns"]) == {1}
    assert batch["reward"].max() == 0.5


@pytest.mark.parametrize("discount", [1.0, 0.5])
def test_advantages_by_turn_equal_a_plain_loop(discount):
    def advantage(fn):
        changes = {"reward": ["correct", "length"], "reward_weights": [2, 1]}
        return first_step(advantage=part(fn, discount=discount), **changes)["batches"]

    batch, onward = advantage(advantages.turn_relative), advantage(advantages.reward_to_go)
    rewards = []
    for row, count in enumerate(batch["turns"]):
        own = [batch["turn_reward"][row, batch["turn"][row] == k].sum() for k in range(count)]
        assert sum(own) == 2 * batch["reward/correct"][row]
        rewards.append([*own[:-1], own[-1] + batch["reward/length"][row]])
    for row, own in enumerate(rewards):
        peers = np.concatenate(rewards[row // 4 * 4 :][:4])
        scores = (np.array(own) - peers.mean()) / (peers.std(ddof=1) + 1e-6)
        ends = [
            np.flatnonzero(batch["turn"][row][batch["mask"][row]] == k)[-1] for k in range(len(own))
        ]
        for turn in range(len(own)):
            tokens = batch["turn"][row] == turn
            expected = np.polyval(scores[turn:][::-1], discount)
            np.testing.assert_allclose(batch["advantage"][row, tokens], expected, atol=1e-5)
            later = sum(
                r * discount ** (e - ends[turn])
                for r, e in zip(own[turn:], ends[turn:], strict=True)
            )
            assert onward["advantage"][row, tokens][-1] == pytest.approx(later, abs=1e-5)


@pytest.mark.parametrize("reward", [0.35, -0.1])
def test_turns_that_all_pay_the_same_have_no_advantage(reward):
    env = stepping(lambda: ("a", reward, False))
    batch = first_step(task=env, advantage="turn_relative", max_new_tokens=14, **BRIEF)["batches"]
    assert set(batch["turns"]) == {7} and abs(batch["advantage"]).max() < 1e-6


def test_success_is_the_environments_own_verdict_or_else_any_return(tmp_path):
    class Stern(toys.Echo):
        solved = False

    def scores(env):
        experiment = toys.experiment(**ECHO | {"task": env, "eval_problems": 8})
        return experiment.evaluate(experiment.init(key := jax.random.key(0)), key)

    usual, stern = scores(toys.Echo), scores(lambda: Stern())
    paid = [one["reward"] > 0 and one["stopped"] for one in usual["samples"]]
    assert usual["eval/success"] == np.mean(paid) > 0 == stern["eval/success"]
    assert usual["eval/reward"] == stern["eval/reward"] and usual["eval/turns"] > 1


def test_a_demonstration_is_played_out_and_only_its_own_messages_carry_loss():
    model = jaxrl.models.from_scratch(words=games.words(15))
    problems = as_task(lambda: games.guessing(attention=1, guesses=31), "").held_out(5)
    batch = Encoder(model, 8, 96).demonstrations(problems)
    for problem, ids, mask, length in zip(
        problems, batch.tokens, batch.mask, batch.length, strict=True
    ):
        said, heard = (
            model.tokenizer.decode(ids[:length][own[:length]]).split() for own in (mask, ~mask)
        )
        secret = int(problem.columns["answer"])
        assert int(said[-1]) == secret
        assert heard == ["higher" if int(guess) < secret else "lower" for guess in said[:-1]]
    with pytest.raises(UserError, match="method `demonstrate`"):
        Encoder(model, 8, 96).demonstrations(as_task(toys.Echo, "").held_out(1))
