"""PAR, from Reward Shaping to Mitigate Reward Hacking in RLHF, arXiv 2502.18770."""

from typing import Any

import numpy as np
from scipy import special

from jaxrl.language import Batch, Context, jobs, needs, role
from jaxrl.language.diagnostics import mean
from jaxrl.run.parts import Count

__all__ = ["as_preference"]


@needs("reference")
@role(does=jobs.SHAPES_REWARD, refuses=jobs.COMPARES_SAMPLES)
def as_preference(
    state: Any, batch: Batch, context: Context, *, references: Count = 10
) -> tuple[Any, Batch]:
    """The reward becomes the chance of being preferred to a reply of the starting model's."""
    problems = list(batch.problem[batch.firsts])
    theirs = context.sample(problems, group_size=references, model="reference")
    scores = context.reward(theirs, counted=False).reward.reshape(len(problems), references)
    scores = scores[np.unique(batch.group, return_inverse=True)[1]]
    chances = special.expit(batch.reward[:, None] - scores)
    known = np.isfinite(chances).sum(axis=1)
    reward = np.where(known > 0, np.nansum(chances, axis=1) / np.maximum(known, 1), np.nan)
    context.log("preferred", mean(reward))
    mask = batch.mask & (known > 0)[:, None]
    return state, batch.replace(reward=reward.astype(np.float32), mask=mask)
