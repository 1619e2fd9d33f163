"""Whether a difference is real, from a Welch interval over seeds."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from jaxrl.errors import UserError
from jaxrl.stats.aggregates import Interval, Scores, by_task, paired

FEWEST_SEEDS = 3
Outcome = Literal["supported", "contradicted", "inconclusive"]


class Verdict(NamedTuple):
    """`difference` is of the means. `seeds` is the fewest that either side has on a task."""

    outcome: Outcome
    difference: Interval
    seeds: int


def verdict(x: Scores, y: Scores, *, margin: float | None = None, alpha: float = 0.05) -> Verdict:
    """Judges the claim that `x` is higher than `y`, or with `margin` that they are within it.

    A false claim is supported at most `alpha / 2` of the time if scores are roughly normal. With
    fewer than three seeds, nothing is concluded.
    """
    if not 0 < alpha < 1 or (margin is not None and margin <= 0):
        raise UserError("alpha must lie between 0 and 1, and a margin must be above 0.")
    pairs = paired(x, y)
    seeds = min(len(side) for pair in pairs for side in pair)
    estimate = float(np.mean([ours.mean() - theirs.mean() for ours, theirs in pairs]))
    reach = _reach([side / len(pairs) for pair in pairs for side in pair], alpha)
    low, high = estimate - reach, estimate + reach
    holds, fails = low > 0, high < 0
    if margin is not None:
        holds, fails = -margin < low and high < margin, low > margin or high < -margin
    if not any(np.ptp(side) for pair in pairs for side in pair):
        # Scores that never vary give no interval: all that is left is the chance of their order.
        chance = 1 / math.prod(math.comb(len(a) + len(b), len(a)) for a, b in pairs)
        holds, fails = (
            claim and margin is None and chance <= alpha / 2 for claim in (holds, fails)
        )
    outcome: Outcome = "supported" if holds else "contradicted" if fails else "inconclusive"
    return Verdict(
        outcome if seeds >= FEWEST_SEEDS else "inconclusive", Interval(estimate, low, high), seeds
    )


def mean_interval(scores: Scores, *, alpha: float = 0.05) -> Interval:
    """Student's interval for the mean of the tasks' means."""
    tasks = by_task(scores)
    estimate = float(np.mean([task.mean() for task in tasks]))
    reach = _reach([task / len(tasks) for task in tasks], alpha)
    return Interval(estimate, estimate - reach, estimate + reach)


def _reach(samples: list[np.ndarray], alpha: float) -> float:
    """Half the interval of a sum of independent means, by Welch and Satterthwaite."""
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return math.inf
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    rounding = 1e-12 * max(np.abs(sample).max() for sample in samples)  # is no difference
    if not (total := variances.sum()):
        return float(rounding)
    freedom = 1 / ((variances / total) ** 2 / (sizes - 1)).sum()
    return float(stats.t.ppf(1 - alpha / 2, freedom) * math.sqrt(total) + rounding)
