"""Rollouts: `(state, problems, context, **options) -> (state, batch)`, with rewards filled in."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import needs, role
from jaxrl.language.diagnostics import in_varied_group
from jaxrl.run.parts import Count, Function, Range, Slot
from jaxrl.tasks.problems import Problem

__all__ = ["dynamic", "groups", "partial"]

SLOT = Slot(__name__, inputs=("state", "problems", "context"))
Rollout = Annotated[Function, SLOT]


def groups(state: Any, problems: Sequence[Problem], context: Context) -> tuple[Any, Batch]:
    """One group for each problem."""
    return state, context.sample(problems, reward=True)


@needs(group_size=2)
@role(does=jobs.CHOOSES_PROBLEMS)
def dynamic(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    max_rounds: Count = 10,
    by: str | None = None,
    rollout: Rollout = groups,
) -> tuple[Any, Batch]:
    """Replaces groups whose rewards are all equal with new problems' groups, as DAPO does.

    Groups are judged `by` one named reward, the first unless set: a length or format reward would
    keep groups that are all wrong. Any still equal after `max_rounds` are masked out.
    """
    wanted = len(problems)
    column = f"reward/{by or context.reward_names[0]}"
    rounds = []
    while True:
        state, batch = rollout(state, problems, context)
        rounds.append(batch)
        batch = Batch.concatenate(rounds)
        varied = in_varied_group(batch[column], batch.group)
        if len(set(batch.group[varied])) >= wanted or len(rounds) == max_rounds:
            break
        problems = context.propose(wanted)
    context.log("sampling_rounds", len(rounds))
    # The batch keeps its shape even if it could not be filled, so that nothing compiles anew.
    useful_first = np.argsort(~varied, kind="stable")[: len(rounds[0].group)]
    return state, batch.replace(mask=batch.mask & varied[:, None]).take(useful_first)


def partial(
    carried: Batch | None,
    problems: Sequence[Problem],
    context: Context,
    *,
    oversample: Annotated[float, Range(at_least=1)] = 2.0,
    max_carry: Count = 4,
) -> tuple[Batch, Batch]:
    """Writes `oversample` times the groups needed, and takes the first to finish, as APRIL does.

    The others go on in later steps, under those steps' weights. None is dropped, and none is
    carried for more than `max_carry` steps.
    """
    if oversample > max_carry + 1:
        raise UserError(
            f"To oversample {oversample:g} times, max_carry must be at least that less 1."
        )
    wanted = len(problems)
    if carried is None and (more := round(wanted * oversample) - wanted):
        problems = [*problems, *context.propose(more)]
    pool = Batch.concatenate([*([carried] if carried else []), context.begin(problems)])
    # The oldest come first. Enough of them must finish now for later steps to have room.
    left = pool.began[pool.firsts] + max_carry - context.step
    due = (np.arange(1, len(left) + 1) - wanted * left).max()
    batch, rest = context.finish(pool, groups=wanted, including=range(due), reward=True)
    context.log("carried_tokens", rest.mask[~rest.finished].sum())
    return rest, batch
