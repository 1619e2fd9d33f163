"""DRIVE, arXiv 2511.06307: train on everything at first, then in large groups on the hardest."""

from collections.abc import Sequence

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, jobs, role
from jaxrl.run.parts import Count
from jaxrl.tasks import Problem

__all__ = ["hard_focus"]


@role(does=jobs.CHOOSES_PROBLEMS, refuses=[jobs.CHOOSES_PROBLEMS, jobs.HIDES_SUCCESS])
def hard_focus(
    hardest: Batch | None,
    problems: Sequence[Problem],
    context: Context,
    *,
    starts: Sequence[Count] = (32, 96, 128),
    keep: Sequence[Count] = (72, 50, 25),
    widen: Count = 8,
) -> tuple[Batch, Batch]:
    """From each step in `starts`, takes turns over the `keep` problems of lowest pass rate.

    Groups are then `widen` times as large and as few. A rate is that of a problem's latest group.
    """
    if (
        not len(starts) == len(keep) > 0
        or len(problems) % widen
        or min(keep) * widen < len(problems)
    ):
        raise UserError(
            "hard_focus needs as many `keep` as `starts`, and `widen` must divide config.prompts "
            "into no more groups than it keeps."
        )
    phase, size = sum(context.step >= start for start in starts), context.group_size
    context.log("focused", bool(phase and hardest))
    if phase and hardest:
        hardest = hardest.take(np.sort(np.argsort(hardest.rate, stable=True)[: keep[phase - 1]]))
        waited_longest = np.arange(len(problems) // widen) % len(hardest.group)
        problems, size = list(hardest.problem[waited_longest]), size * widen
    batch = context.sample(problems, group_size=size, reward=True)
    rate = context.succeeded(batch).reshape(len(problems), -1).mean(axis=1)
    latest = context.begin(problems, group_size=1).replace(rate=rate)
    seen = Batch.concatenate([*([hardest] if hardest else []), latest])
    rows = np.sort(list({problem.key: row for row, problem in enumerate(seen.problem)}.values()))
    # Of equally hard problems the latest stay, since their rates are the freshest.
    lowest = np.lexsort((-rows, seen.rate[rows]))[: max(keep)]
    return seen.take(np.sort(rows[lowest])), batch
