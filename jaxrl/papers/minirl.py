"""MiniRL, from Stabilizing Reinforcement Learning with LLMs, arXiv 2512.01374, for dense models."""

import jax.numpy as jnp

from jaxrl.language import Batch, corrections, jobs, objectives, role
from jaxrl.ops import aggregations, surrogates
from jaxrl.run.parts import Coefficient

__all__ = ["objective"]


@corrections.weighs_for_sampler
@role(does=jobs.FOLLOWS_ADVANTAGE)
def objective(
    batch: Batch,
    *,
    low: Coefficient = 0.2,
    high: Coefficient = 0.27,
    cap: Coefficient = 5.0,
    aggregation: objectives.Average = aggregations.sequence_sum,
) -> objectives.Terms:
    """REINFORCE, weighted against the sampler up to `cap`, with PPO's mask around the learner."""
    logprob, advantage = batch.logprob, batch.advantage
    _, cut = surrogates.clipped(logprob - batch.old_logprob, advantage, low=low, high=high)
    loss, _ = surrogates.capped_weight(logprob, logprob - batch.sampler_logprob, advantage, cap=cap)
    return objectives.policy_terms(jnp.where(cut, 0, loss), cut, batch, aggregation)
