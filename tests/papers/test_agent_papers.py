import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys

from jaxrl import UserError, part
from jaxrl.language import Batch, objectives
from jaxrl.papers import aipo, areal, arpo, igpo
from jaxrl.tasks import Problem, Task

RNG = np.random.default_rng(0)
NOW, OLD, SAMPLER = -RNG.exponential(1, (3, 4, 9)).astype(np.float32)
BATCH = Batch({"mask": np.ones((4, 9), bool), "old_logprob": OLD, "sampler_logprob": SAMPLER})
BATCH = BATCH.replace(advantage=RNG.normal(size=(4, 9)).astype(np.float32))


class Quiet:
    def log(self, name, value):
        pass


def slope(objective, batch=BATCH):
    def loss(logprob):
        values = objective(batch.replace(logprob=logprob))["policy_loss"].values
        return (values * batch.get("weight", 1)).sum()

    return jax.grad(loss)(jnp.asarray(NOW))


def unclipped(ratio):
    return np.where(BATCH.advantage > 0, ratio <= 1.2, ratio >= 0.8)


def test_decoupled_ppo_clips_around_the_learner_and_plain_ppo_around_the_sampler():
    weighted, gradient = areal.decoupled(None, BATCH, Quiet(), cap=2)[1], -BATCH.advantage
    gradient = gradient * np.exp(NOW - SAMPLER)
    kept = unclipped(np.exp(NOW - OLD)) & (np.exp(OLD - SAMPLER) <= 2)
    np.testing.assert_allclose(slope(objectives.clipped, weighted), gradient * kept, rtol=1e-4)
    plain = gradient * unclipped(np.exp(NOW - SAMPLER))
    np.testing.assert_allclose(slope(areal.around_sampler), plain, rtol=1e-4)
    assert weighted.mask.all() and not weighted.weight.all()


def test_aipo_caps_the_weight_from_above_and_drops_no_token():
    expected = -BATCH.advantage * np.minimum(ratio := np.exp(NOW - SAMPLER), 4)
    np.testing.assert_allclose(slope(aipo.one_sided), expected, rtol=1e-4)
    assert ratio.max() > 4


class Riddle(toys.Echo):
    """Never won."""

    def reset(self, seed):
        self.columns = {"answer": "d e"}
        return super().reset(seed)

    def step(self, message):
        return super().step(message)[0], 0.0, not self.turns


def steps(count, **changes):
    experiment = toys.experiment(dump_every=1, **changes)
    state = experiment.init(jax.random.key(0))
    for _ in range(count):
        state, metrics = experiment.step(state)
        yield metrics


def test_information_gain_follows_the_answers_probability_and_teaches_a_failing_group():
    changes = {"reward": "correct", "max_new_tokens": 24, "advantage": "turn_relative"}
    changes |= {"shaping": part(igpo.information_gain, lead="f")}
    [metrics] = steps(1, task=Riddle, **changes)
    batch = metrics["batches"]
    assert not batch["reward"].any() and metrics["train/grad_norm"] > 0
    for row, turn in enumerate(batch["turn"]):
        own = [np.flatnonzero(turn == k) for k in range(batch["turns"][row])]
        seen = [[*batch["prompt"][row, -2:], *batch["tokens"][row, : at[0]], 6] for at in own]
        belief = [np.exp(toys.plain_logprobs(ids, [4, 5]).mean()) for ids in seen]
        expected = np.zeros(24)
        expected[[at[-1] for at in own[:-1]]] = np.diff(belief)
        np.testing.assert_allclose(batch["token_reward"][row], expected, atol=1e-5)
    with pytest.raises(UserError, match="needs the column `answer`"):
        list(steps(1, task=toys.Echo, **changes))


@toys.cannot_hang
def rare(*, completion):
    return float(completion.startswith("a"))


def test_a_group_that_only_failed_gets_one_of_its_own_problems_last_successes():
    def task():
        return toys.rows()[:4]

    still = part(toys.optax.sgd, learning_rate=0.0)
    arms = (
        steps(14, task=task, reward=rare, optimizer=still, rollout=rollout)
        for rollout in (part(arpo.replaying, capacity=1), "groups")
    )
    last, replayed = {}, 0
    for ours, plain in zip(*arms, strict=True):
        assert ours["train/reward"] == plain["train/reward"]
        ours, plain = ours["batches"], plain["batches"]
        expected = plain["tokens"].copy()
        for first in (0, 4):
            if not plain["reward"][first:][:4].any() and plain["prompt_text"][first] in last:
                expected[first], replayed = last[plain["prompt_text"][first]], replayed + 1
                assert ours["advantage"][first, 0] > 0 > ours["advantage"][first + 1, 0]
        np.testing.assert_array_equal(ours["tokens"], expected)
        last |= {
            plain["prompt_text"][r]: plain["tokens"][r] for r in np.flatnonzero(plain["reward"])
        }
    assert replayed > 2


class Secrets(Task):
    """Its problems differ only in a column, and never come again."""

    def propose(self, state, count, seed):
        start = state or 0
        return start + count, [Problem("c", {"secret": start + index}) for index in range(count)]

    def held_out(self, count):
        return []


def test_no_success_is_replayed_into_another_problem_and_the_store_is_bounded():
    experiment = toys.experiment(
        task=Secrets, reward=rare, rollout=part(arpo.replaying, capacity=1, max_problems=2)
    )
    state, sizes = experiment.init(jax.random.key(0)), []
    for _ in range(12):
        state, metrics = experiment.step(state)
        sizes.append(len(state.records["parts"]["rollout"]["<batch>"][1]))
        assert metrics["train/replayed"] == 0
    assert max(sizes) == 2
