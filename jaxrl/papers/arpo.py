"""ARPO, arXiv 2505.16282: a group that has only failed is given an earlier success."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxrl.language import Batch, Context
from jaxrl.run.parts import Count, NonNegative
from jaxrl.tasks import Problem

__all__ = ["replaying"]


def replaying(
    stored: Batch | None,
    problems: Sequence[Problem],
    context: Context,
    *,
    capacity: Count = 4,
    max_problems: Count = 512,
    success: float = 0.1,
    failing_mean: float = 0.2,
    failing_spread: NonNegative = 0.05,
) -> tuple[Batch, Batch]:
    """A rollout that keeps each problem's last `capacity` episodes with a reward above `success`.

    One of them, at random, replaces the first member of a group that is failing on both counts.
    Problems must come again, and are known by their `key`.
    """
    batch = context.sample(problems, reward=True)
    pool, rows = Batch.concatenate([batch, *([stored] if stored else [])]), len(batch.group)
    known: dict[int, list[int]] = {}  # rows of the pool, with the latest to succeed last
    for row in range(rows, len(pool.group)):
        known.setdefault(pool.problem[row].key, []).append(row)
    chosen, rewards = np.arange(rows), batch.reward.reshape(len(problems), -1)
    lots = np.asarray(jax.random.uniform(context.key(), (len(problems),)))
    failing = (rewards.mean(axis=1) < failing_mean) & (rewards.std(axis=1) < failing_spread)
    for group in np.flatnonzero(failing).tolist():
        if earlier := known.get(problems[group].key):
            chosen[group * rewards.shape[1]] = earlier[int(lots[group] * len(earlier))]
    context.log("replayed", (chosen >= rows).sum() / len(problems))
    for row in np.flatnonzero(batch.reward > success).tolist():
        name = batch.problem[row].key
        known[name] = [*known.pop(name, ()), row][-capacity:]
    latest = [row for own in list(known.values())[-max_problems:] for row in own]
    return pool.take(np.array(latest, int)), pool.take(chosen).replace(group=batch.group)
