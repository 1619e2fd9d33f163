"""Each loss against its formula in plain loops: in value, and in gradient by finite differences.

A formula takes `x`, which is differentiated, and `held`, the same numbers without a gradient.
"""

import itertools

import jax
import numpy as np
import pytest

from jaxrl.language import Batch, objectives
from jaxrl.ops import aggregations, reducer
from jaxrl.papers import a_lol, aipo, kimi, minirl, pacs, rec, rover, seele, stable_reinforce
from jaxrl.run.parts import Part

RNG = np.random.default_rng(0)
LENGTH, GROUP = np.array([5, 2, 4, 3, 5, 1, 5]), np.array([0, 0, 0, 1, 1, 1, 1])
MASK = np.arange(5) < LENGTH[:, None]
MASK[0, 2] = MASK[6] = False  # a tool's token, and a row of padding
ROWS, TOKENS = range(6), list(zip(*np.nonzero(MASK), strict=True))
NOW = -1 - RNG.exponential(1, MASK.shape)
OLD, MU, REF = NOW + RNG.normal(size=(3, *MASK.shape)) * np.array([0.3, 1.2, 0.4])[:, None, None]
MEAN, OLD_MEAN, OLD_VALUE, TARGET = RNG.normal(size=(4, *MASK.shape))
A, REWARD = RNG.normal(size=7), np.array([1, 0, 0, 1, 1, 0, 1.0])
HINT = ~MASK & (np.arange(7) < 6)[:, None]
CLASS_WEIGHT = np.array([1.5, 0.75, 0.75, 0.75, 0.75, 1.5, 1])
BATCH = Batch({"mask": MASK, "group": GROUP, "length": LENGTH}).replace(
    old_logprob=OLD,
    sampler_logprob=MU,
    reference_logprob=REF,
    advantage=A,
    mean_logprob=MEAN,
    old_mean_logprob=OLD_MEAN,
    reward=REWARD,
    hint=HINT,
    old_value=OLD_VALUE,
    value_target=TARGET,
    class_weight=CLASS_WEIGHT[:, None] + 0 * NOW,
)


def ours(objective, x=NOW, **columns):
    def loss(x):
        outputs = {"logprob": x, "value": x + 2, "value_error": (x + 2 - TARGET) ** 2}
        terms = objective(BATCH.replace(**outputs, **columns))
        return reducer.reduce(terms, reducer.shares(terms, GROUP))[0]

    return jax.jit(jax.value_and_grad(loss))(x.astype(np.float32))


def total(x, i):
    return x[i][MASK[i]].sum()


def log_sigmoid(z):
    return -np.log1p(np.exp(-z))


def over_pairs(loss):
    def of(group):
        members = [i for i in ROWS if GROUP[i] == group]
        pairs = itertools.product(members, members)
        return np.mean([loss(i, j) for i, j in pairs if REWARD[i] > REWARD[j]])

    return np.mean([of(0), of(1)])


def dpo(x, held):
    return over_pairs(lambda i, j: -log_sigmoid(0.1 * (total(x - REF, i) - total(x - REF, j))))


def bradley_terry(x, held):
    s = [x[i, LENGTH[i] - 1] + 2 for i in ROWS]
    return over_pairs(lambda i, j: -log_sigmoid(s[i] - s[j] - 0.5) + 0.1 * (s[i] + s[j]) ** 2)


def value_loss(x, held):
    clipped = np.clip(x + 2, OLD_VALUE - 0.2, OLD_VALUE + 0.2)
    return 0.1 * np.maximum((x + 2 - TARGET) ** 2, (clipped - TARGET) ** 2)[MASK].mean() / 2


def scalerl(x, held):
    terms = -np.minimum(np.exp(held - MU), 2) * A[:, None] * x
    return np.mean([terms[MASK & (group == GROUP)[:, None]].mean() for group in (0, 1)])


def mirror_descent(x, held):
    return -np.mean([A[i] * total(x, i) - 0.05 * total(x - OLD, i) ** 2 for i in ROWS])


def pre_clipped(x, held):
    ratio = np.exp(np.clip(x - OLD, -np.log(1.3), np.log(1.3)))
    return -np.minimum(ratio * A[:, None], ratio.clip(0.8, 1.2) * A[:, None])[MASK].mean()


def is_kept(ratio, advantage, high=0.2):
    return not ((advantage > 0 and ratio > 1 + high) or (advantage < 0 and ratio < 0.8))


def minirl_loss(x, held):
    return -sum(
        is_kept(np.exp(held - OLD)[t], A[t[0]], 0.27)
        * min(np.exp(held - MU)[t], 5)
        * A[t[0]]
        * x[t]
        for t in TOKENS
    ) / len(ROWS)


def rec_loss(keep, power=0):
    def loss(x, held):
        r = np.exp(held - MU)
        return -np.mean([keep(r[t], A[t[0]]) * r[t] ** power * A[t[0]] * x[t] for t in TOKENS])

    return loss


def in_ring(r, advantage):
    return 0.8 <= r <= 1.2 or (advantage >= 0 and r <= 0.4) or (advantage <= 0 and r >= 3)


def leftover(x, held):
    return -np.mean(
        [A[i] * np.exp(total(held - REF, i)).clip(0.7, 1.3) * total(x, i) for i in ROWS]
    )


def rover_loss(x, held):
    errors = []
    for here, after in zip(TOKENS, [*TOKENS[1:], (-1,)], strict=True):
        onward = 0.5 * (MEAN - OLD_MEAN)[after] if after[0] == here[0] else 0
        errors.append(0.5 * (x - OLD)[here] - A[here[0]] - onward)
    return np.mean(np.square(errors))


def pacs_loss(x, held):
    def of(i):
        others = [total(x - OLD, j) for j in ROWS if GROUP[j] == GROUP[i] and j != i]
        z = total(x - OLD, i) - np.mean(others)
        return -CLASS_WEIGHT[i] * log_sigmoid(z if REWARD[i] else -z)

    return np.mean([of(i) for i in ROWS])


def having(fn, **options):
    return Part(fn, options)


FORMULAS = {
    "dpo": (objectives.dpo, dpo),
    "bradley_terry": (having(objectives.bradley_terry, margin=0.5, centring=0.1), bradley_terry),
    "value": (objectives.value_loss, value_loss),
    "scalerl": (having(aipo.one_sided, cap=2, aggregation=aggregations.prompt_mean), scalerl),
    "kimi": (kimi.mirror_descent, mirror_descent),
    "stable_reinforce": (having(stable_reinforce.pre_clipped, bound=1.3), pre_clipped),
    "minirl": (minirl.objective, minirl_loss),
    "one_side": (rec.masked, rec_loss(is_kept)),
    "one_side_is": (having(rec.masked, importance=True), rec_loss(is_kept, 1)),
    "two_side": (having(rec.masked, shape="two_side"), rec_loss(lambda r, a: 0.8 <= r <= 1.2)),
    "ring": (having(rec.masked, shape="ring"), rec_loss(in_ring)),
    "opmd": (rec.opmd, lambda x, held: 0.1 * ((x - MU)[MASK] ** 2).mean()),
    "asymre": (rec.asymre, lambda x, held: -0.1 * x[MASK].mean()),
    "a_lol": (having(a_lol.objective, clip=0.3), leftover),
    "rover": (having(rover.objective, rho=0.5), rover_loss),
    "pacs": (pacs.objective, pacs_loss),
    "seele": (having(seele.imitation, coefficient=0.5), lambda x, held: -0.5 * x[HINT].mean()),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_loss_and_its_gradient_follow_the_formula(name):
    objective, formula = FORMULAS[name]
    value, gradient = ours(objective)
    nudges = 1e-6 * np.eye(NOW.size).reshape(-1, *NOW.shape)
    slopes = [(formula(NOW + h, NOW) - formula(NOW - h, NOW)) / 2e-6 for h in nudges]
    assert value == pytest.approx(formula(NOW, NOW), rel=1e-4) and np.any(gradient)
    np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-3, atol=1e-6)


BY_TOKEN = having(objectives.reinforce, aggregation=aggregations.token_mean)
FRESH = {"old_logprob": NOW, "sampler_logprob": NOW, "old_mean_logprob": MEAN}
NEUTRAL = {
    "kimi": (having(kimi.mirror_descent, tau=0), objectives.reinforce, {}),
    "stable_reinforce": (
        stable_reinforce.pre_clipped,
        having(objectives.clipped, aggregation=aggregations.token_mean),
        {},
    ),
    "minirl": (
        minirl.objective,
        having(objectives.clipped, high=0.27, aggregation=aggregations.sequence_sum),
        {"sampler_logprob": OLD},
    ),
    "rec": (having(rec.masked, low=1, high=1e9), BY_TOKEN, {}),
    "rec_is": (
        having(rec.masked, importance=True),
        having(objectives.clipped, aggregation=aggregations.token_mean),
        {"sampler_logprob": OLD},
    ),
    "opmd": (lambda batch: BY_TOKEN(batch) | rec.opmd(batch), BY_TOKEN, FRESH),
    "asymre": (
        lambda batch: BY_TOKEN(batch) | rec.asymre(batch),
        lambda batch: BY_TOKEN(batch.replace(advantage=A + 0.1)),
        {},
    ),
    "a_lol": (having(a_lol.objective, clip=0), objectives.reinforce, {}),
    "rover": (having(rover.objective, rho=0.5), BY_TOKEN, FRESH),
}


@pytest.mark.parametrize("name", NEUTRAL)
def test_at_its_neutral_setting_a_loss_has_its_baselines_gradient(name):
    objective, baseline, columns = NEUTRAL[name]
    expected = ours(baseline, **columns)[1]
    np.testing.assert_allclose(ours(objective, **columns)[1], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("objective", "x"), [(objectives.dpo, REF), (pacs.objective, OLD)])
def test_a_classifier_starts_at_chance(objective, x):
    assert ours(objective, x)[0] == pytest.approx(np.log(2), rel=1e-5)


def test_a_ratio_that_would_overflow_gives_stable_reinforce_no_gradient():
    value, gradient = ours(stable_reinforce.pre_clipped, old_logprob=NOW - 200)
    assert np.isfinite(value) and not np.any(gradient)
