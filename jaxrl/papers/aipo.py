"""AIPO, from LlamaRL, arXiv 2505.24034."""

from jaxrl.language import Batch, corrections, jobs, objectives, role
from jaxrl.ops import aggregations
from jaxrl.run.parts import Coefficient

__all__ = ["one_sided"]


@corrections.weighs_for_sampler
@role(does=jobs.FOLLOWS_ADVANTAGE)
def one_sided(
    batch: Batch,
    *,
    cap: Coefficient = 4.0,
    aggregation: objectives.Average = aggregations.sequence_sum,
) -> objectives.Terms:
    """REINFORCE, weighted by the learner's probability over the sampler's, up to `cap`."""
    stale = batch.replace(old_logprob=batch.sampler_logprob)
    return objectives.cispo(stale, cap=cap, aggregation=aggregation)
