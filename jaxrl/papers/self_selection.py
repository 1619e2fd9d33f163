"""SELF, from The Reasoning Boundary Paradox, arXiv 2510.02230."""

from typing import Any

import numpy as np

from jaxrl.language import Batch, Context, jobs, role

__all__ = ["where_greedy_fails"]


@role(refuses=[jobs.COMPARES_SAMPLES, jobs.HIDES_SUCCESS])
def where_greedy_fails(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """Takes out of the loss each problem that the policy's likeliest tokens already solve."""
    greedy = context.sample(list(batch.problem[batch.firsts]), group_size=1, temperature=0)
    solved = context.succeeded(context.reward(greedy, counted=False))
    context.log("already_solved", solved.mean())
    own = solved[np.unique(batch.group, return_inverse=True)[1]]
    return state, batch.replace(mask=batch.mask & ~own[:, None])
