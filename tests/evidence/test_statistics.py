import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from jaxrl import UserError, analysis


def test_the_aggregates_of_a_table_worked_by_hand():
    scores = np.array([[0.0, 0.2, 3.0], [0.4, 0.6, 1.0], [0.2, 1.6, 2.0]])
    assert analysis.iqm(scores) == pytest.approx((0.2 + 0.4 + 0.6 + 1.0 + 1.6) / 5)
    assert analysis.median(scores) == pytest.approx(0.8)
    assert analysis.mean(scores) == pytest.approx(1.0)
    assert analysis.optimality_gap(scores) == pytest.approx((1 + 0.8 + 0.6 + 0.4 + 0.8) / 9)
    np.testing.assert_allclose(analysis.performance_profile(scores, [-1, 0.2, 3]), [1, 6 / 9, 0])


def test_the_probability_of_improvement_counts_pairs_and_half_of_the_ties():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 4, (5, 3)), rng.integers(0, 4, (7, 3))
    counted = np.mean((x[:, None] > y) + 0.5 * (x[:, None] == y))
    assert analysis.probability_of_improvement(x, y) == pytest.approx(counted)
    named = {"a": x[:, 0], "b": x[:, 1]}, {"b": y[:, 1], "a": y[:, 0]}
    found = analysis.bootstrap(analysis.probability_of_improvement, *named, replicates=500)
    assert found == analysis.bootstrap(
        analysis.probability_of_improvement, x[:, :2], y[:, :2], replicates=500
    )


def test_the_bootstrap_resamples_each_task_on_its_own():
    noise = np.random.default_rng(0).normal(size=200)
    # Whole rows would cancel, and pooled scores would vary with the tasks' distance.
    _, low, high = analysis.bootstrap(
        analysis.mean, np.stack([noise, 100 - noise], 1), replicates=4000
    )
    assert high - low == pytest.approx(2 * 1.96 * noise.std() / 400**0.5, rel=0.06)


@pytest.mark.parametrize("scores", [[], [[1, np.nan]], [[[1]]], [[1], [1, 2]], "ab"])
def test_scores_that_make_no_sense_are_refused(scores):
    with pytest.raises(UserError):
        analysis.iqm(scores)


def test_the_verdicts_interval_is_welchs():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 1, 4), rng.normal(0, 3, 9)
    theirs = stats.ttest_ind(x, y, equal_var=False).confidence_interval()
    np.testing.assert_allclose(analysis.verdict(x, y).difference[1:], theirs)


@pytest.mark.parametrize(
    ("shift", "margin", "outcome"),
    [
        (5, None, "supported"),
        (-5, None, "contradicted"),
        (1, None, "inconclusive"),
        (0, 3, "supported"),
        (0, 1, "inconclusive"),
        (-5, 1, "contradicted"),
    ],
)
def test_directions_and_equivalences(shift, margin, outcome):
    base = np.array([-1.0, 0, 1])
    assert analysis.verdict(base + shift, base, margin=margin).outcome == outcome


def test_two_seeds_constant_scores_or_a_rounding_error_show_nothing():
    assert analysis.verdict([1] * 3, [0] * 3).outcome == "inconclusive"  # one order in 20
    assert analysis.verdict([1] * 5, [0] * 5).outcome == "supported"
    assert analysis.verdict([0] * 5, [0] * 5, margin=0.1).outcome == "inconclusive"
    assert analysis.verdict([9, 9.001], [0, 0.001]).outcome == "inconclusive"
    assert analysis.verdict([0.1 + 0.2] * 5, [0.3] * 5).outcome == "inconclusive"


@pytest.mark.parametrize("seeds", [3, 5])
def test_identical_arms_are_supported_within_the_stated_level(seeds):
    arms = np.random.default_rng(0).normal(size=(3000, 2, seeds))
    supported = sum(analysis.verdict(*pair).outcome == "supported" for pair in arms)
    assert 20 < supported <= stats.binom.ppf(0.99, len(arms), 0.025)


def test_adastop_keeps_its_family_wise_error_and_finds_a_real_difference():
    def decides(scores, seed):
        found = analysis.adastop(
            dict(zip("abc", scores, strict=True)), relabellings=1000, seed=seed
        )
        return {(pair, higher) for pair, higher, _ in found.pairs if higher}

    studies = np.random.default_rng(0).normal(size=(1000, 3, 30))
    errors = sum(bool(decides(scores, seed)) for seed, scores in enumerate(studies))
    assert 15 < errors <= stats.binom.ppf(0.95, len(studies), 0.05)
    shifted = studies[0] + [[0], [2], [0]]
    assert decides(shifted, 0) == {(("a", "b"), "b"), (("b", "c"), "b")}


def test_one_round_of_adastop_is_the_exact_permutation_test():
    for x, y in np.random.default_rng(0).normal([[1.2], [0]], size=(30, 2, 5)):
        both = np.concatenate([x, y])
        sums = [
            abs(both[list(c)].sum() - both.sum() / 2) for c in itertools.combinations(range(10), 5)
        ]
        p = np.mean(np.array(sums) >= sums[0] - 1e-12)
        [decision] = analysis.adastop({"x": x, "y": y}, rounds=1).pairs
        assert bool(decision.higher) == (p <= 0.05)


def test_adastop_makes_its_authors_decisions_on_walker():
    tables = sorted(Path(os.environ.get("JAXRL_TEST_DATA", "/none")).glob("adastop_walker/*.csv"))
    if not tables:
        pytest.skip("JAXRL_TEST_DATA has no adastop_walker.")
    found = analysis.compare(*tables).as_dict()["adastop"]
    order = ["SAC", "PPO", "TRPO", "DDPG"]
    for decision in found["pairs"]:
        if set(decision["pair"]) != {"TRPO", "DDPG"}:
            assert decision["higher"] == min(decision["pair"], key=order.index)
            assert decision["runs"] <= 10
    assert len(found["pairs"]) == 6 and not found["waiting"]


def test_pass_at_k_is_the_mean_over_subsets_with_an_interval_over_problems():
    success = np.random.default_rng(0).random((300, 6)) < np.linspace(0, 0.6, 300)[:, None]
    each = np.mean(
        [success[:, list(s)].any(axis=1) for s in itertools.combinations(range(6), 3)], 0
    )
    estimate, low, high = analysis.pass_at_k(success, 3)
    assert estimate == pytest.approx(each.mean())
    assert high - low == pytest.approx(2 * 1.96 * each.std() / 300**0.5, rel=0.1)
    with pytest.raises(UserError, match="from 1 to the 6 samples"):
        analysis.pass_at_k(success, [1, 7])


def test_the_first_half_of_a_sigmoid_predicts_the_second():
    compute = np.arange(1, 81) * 100.0
    truth = 0.3 + (0.62 - 0.3) / (1 + (1500 / compute) ** 1.9)
    seen = truth + np.random.default_rng(0).normal(0, 0.003, 80)
    fit = analysis.fit_sigmoid(compute[:40], seen[:40], start=0.3)
    np.testing.assert_allclose(
        [fit.ceiling, fit.midpoint, fit.exponent], [0.62, 1500, 1.9], rtol=0.05
    )
    np.testing.assert_allclose(fit(compute[40:]), truth[40:], atol=0.01)
    assert analysis.fit_sigmoid(compute, seen, start=0.3, ceiling=0.7).ceiling == 0.7


@pytest.mark.parametrize("floor", [0, 1.7])
def test_a_power_law_is_recovered_at_any_scale_of_compute(floor):
    compute = np.logspace(15, 21, 12)
    fit = analysis.fit_power_law(compute, floor + 400 * compute**-0.15, floor=None if floor else 0)
    np.testing.assert_allclose([fit.floor, fit.scale, fit.exponent], [floor, 400, 0.15], rtol=1e-3)
