"""Transforms that correct for a sampler that differs from the learner, through `weight`."""

from typing import Any, Literal

import numpy as np

from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import needs, role
from jaxrl.run.parts import Positive

__all__ = ["truncated_importance"]

weighs_for_sampler = role(does=jobs.WEIGHS_FOR_SAMPLER, refuses=jobs.WEIGHS_FOR_SAMPLER)


@needs("old_logprob")
@weighs_for_sampler
def truncated_importance(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    cap: Positive = 2.0,
    level: Literal["token", "sequence"] = "token",
) -> tuple[Any, Batch]:
    """Weights the loss by the learner's probability over the sampler's, up to `cap`.

    No weight can bring back the tokens that top-k or top-p never draws.
    """
    log_ratio = np.where(batch.mask, batch.old_logprob - batch.sampler_logprob, 0)
    if level == "sequence":
        log_ratio = np.broadcast_to(log_ratio.sum(axis=1, keepdims=True), log_ratio.shape)
    if batch.mask.any():
        context.log("importance_capped", (log_ratio > np.log(cap))[batch.mask].mean())
    weight = np.exp(np.minimum(log_ratio, np.log(cap)))
    return state, batch.replace(weight=batch.get("weight", 1.0) * weight)
