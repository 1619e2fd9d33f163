"""Rollouts: `(state, problems, context, **options) -> (state, batch)`, with rewards filled in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.diagnostics import in_varied_group
from jaxrl.run.parts import Count
from jaxrl.tasks.problems import Problem

__all__ = ["dynamic", "groups"]


def groups(state: Any, problems: Sequence[Problem], context: Context) -> tuple[Any, Batch]:
    """One group for each problem."""
    return state, context.reward(context.sample(problems))


def dynamic(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    max_rounds: Count = 10,
    by: str | None = None,
) -> tuple[Any, Batch]:
    """Replaces groups whose rewards are all equal with new problems' groups, as DAPO does.

    Groups are judged `by` one named reward, the first unless set: a length or format reward would
    keep groups that are all wrong. Any still equal after `max_rounds` are masked out.
    """
    wanted = len(problems)
    column = f"reward/{by or context.reward_names[0]}"
    rounds = [context.reward(context.sample(problems))]
    while True:
        batch = Batch.concatenate(rounds)
        varied = in_varied_group(batch[column], batch.group)
        if len(set(batch.group[varied])) >= wanted or len(rounds) == max_rounds:
            break
        rounds.append(context.reward(context.sample(context.propose(wanted))))
    context.log("sampling_rounds", len(rounds))
    # The batch keeps its shape even if it could not be filled, so that nothing compiles anew.
    useful_first = np.argsort(~varied, kind="stable")[: len(rounds[0].group)]
    return state, batch.replace(mask=batch.mask & varied[:, None]).take(useful_first)


dynamic.min_group_size = 2  # type: ignore[attr-defined]
