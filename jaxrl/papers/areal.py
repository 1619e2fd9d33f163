"""AReaL, arXiv 2505.24298: clip around the current learner, and weigh for the stale sampler."""

from typing import Any

import numpy as np

from jaxrl.language import Batch, Context, corrections, jobs, needs, objectives, role
from jaxrl.ops import aggregations
from jaxrl.run.parts import Coefficient, Positive

__all__ = ["around_sampler", "decoupled"]


@needs("old_logprob")
@corrections.weighs_for_sampler
def decoupled(state: Any, batch: Batch, context: Context, *, cap: Positive = 5.0) -> Any:
    """A correction, by the learner's probability over the sampler's. Past `cap`, a token has none.

    It still counts in the denominator.
    """
    log_ratio = np.where(batch.mask, batch.old_logprob - batch.sampler_logprob, 0)
    too_far = log_ratio > np.log(cap)
    context.log("importance_dropped", too_far.sum() / max(batch.mask.sum(), 1))
    weight = np.exp(np.where(too_far, -np.inf, log_ratio))
    return state, batch.replace(weight=batch.get("weight", 1.0) * weight)


@corrections.weighs_for_sampler
@role(does=jobs.FOLLOWS_ADVANTAGE)
def around_sampler(
    batch: Batch,
    *,
    clip: Coefficient = 0.2,
    aggregation: objectives.Average = aggregations.token_mean,
) -> objectives.Terms:
    """Plain PPO on stale samples, where one ratio is both the correction and the trust region."""
    stale = batch.replace(old_logprob=batch.sampler_logprob)
    return objectives.clipped(stale, low=clip, high=clip, aggregation=aggregation)
