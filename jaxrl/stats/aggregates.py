"""Summaries of scores over runs and tasks, with stratified bootstrap intervals. arXiv 2108.13264.

Scores are `[runs, tasks]`, or `[runs]` for one task. Tasks with unequal runs go in as a dict.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from jaxrl.errors import UserError

Scores = ArrayLike | Mapping[Any, ArrayLike]
_ELEMENTS = 2**22  # of resampled scores at once


class Interval(NamedTuple):
    estimate: Any
    low: Any
    high: Any


class Resampled(list[np.ndarray]):
    """Each task's `[replicate, runs]` scores."""


def iqm(scores: Scores) -> Any:
    """The mean of the middle half of all the scores."""
    return stats.trim_mean(np.concatenate(by_task(scores), axis=-1), 0.25, axis=-1)


def mean(scores: Scores) -> Any:
    """The mean of the tasks' means."""
    return np.mean([task.mean(axis=-1) for task in by_task(scores)], axis=0)


def median(scores: Scores) -> Any:
    """The median of the tasks' means. For one task that would be the mean, so it is of its runs."""
    tasks = by_task(scores)
    means = [task.mean(axis=-1) for task in tasks]
    return np.median(means, axis=0) if tasks[1:] else np.median(tasks[0], axis=-1)


def optimality_gap(scores: Scores, *, target: float = 1.0) -> Any:
    """How far scores fall short of `target`, on average. Scores past it make up for nothing."""
    return target - np.minimum(np.concatenate(by_task(scores), axis=-1), target).mean(axis=-1)


def probability_of_improvement(x: Scores, y: Scores) -> Any:
    """The chance that a run of `x` beats one of `y` on a random task. A tie counts half."""
    chances = []
    for ours, theirs in paired(x, y):
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
        n, m = ours.shape[-1], theirs.shape[-1]
        chances.append((ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, axis=0)


def performance_profile(scores: Scores, thresholds: ArrayLike) -> np.ndarray:
    """`[threshold]`: the share of scores strictly above each, with tasks weighted alike."""
    above = (task[..., None] > np.asarray(thresholds) for task in by_task(scores))
    return np.mean([task.mean(axis=-2) for task in above], axis=0)


def bootstrap(
    statistic: Callable[..., Any],
    *scores: Scores,
    alpha: float = 0.05,
    replicates: int = 50_000,
    seed: int = 0,
) -> Interval:
    """A percentile interval for one of these statistics, resampling each task's runs on their own.

    With few runs it is too narrow: docs/evidence.md gives its coverage.
    """
    rng, methods, values = np.random.default_rng(seed), list(map(by_task, scores)), []
    if len(scores) == 2:
        methods = [list(side) for side in zip(*paired(*scores), strict=True)]
    at_once = max(_ELEMENTS // sum(task.size for tasks in methods for task in tasks), 1)
    for start in range(0, replicates, at_once):
        count = min(at_once, replicates - start)
        drawn = (
            Resampled(rng.choice(task, (count, len(task))) for task in tasks) for tasks in methods
        )
        values.append(statistic(*drawn))
    tail = alpha / 2
    return Interval(
        statistic(*scores), *np.quantile(np.concatenate(values), [tail, 1 - tail], axis=0)
    )


def by_task(scores: Scores) -> list[np.ndarray]:
    if isinstance(scores, Resampled):
        return scores
    try:
        if isinstance(scores, Mapping):
            tasks = [np.asarray(task, float) for task in scores.values()]
        else:
            array = np.asarray(scores, float)
            tasks = list(array.T) if array.ndim == 2 else [array]
    except (TypeError, ValueError) as error:
        raise UserError(f"Scores must be numbers, shaped [runs, tasks]: {error}") from None
    if not tasks or any(task.ndim != 1 or not task.size for task in tasks):
        raise UserError("Scores must be shaped [runs, tasks] or [runs], with at least one of each.")
    if not all(np.isfinite(task).all() for task in tasks):
        raise UserError("A score is NaN or infinite. Decide what a failed run is worth.")
    return tasks


def paired(x: Scores, y: Scores) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    """Two methods' runs on each task."""
    if isinstance(x, Mapping) and isinstance(y, Mapping):
        if set(x) != set(y):
            raise UserError(
                f"Only one of the methods has the task {min(set(x) ^ set(y), key=str)}."
            )
        y = {task: y[task] for task in x}
    ours, theirs = by_task(x), by_task(y)
    if len(ours) != len(theirs):
        raise UserError(f"One method has {len(ours)} tasks, and the other {len(theirs)}.")
    return list(zip(ours, theirs, strict=True))
