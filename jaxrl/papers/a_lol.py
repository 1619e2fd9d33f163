"""A-LoL, arXiv 2305.14718: learns offline, from the demonstrations that beat the starting model."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.language import Batch, Context, advantages, corrections, jobs, needs, objectives, role
from jaxrl.ops import aggregations
from jaxrl.run.parts import Fraction
from jaxrl.tasks import Problem

__all__ = ["leftover_lunch", "objective"]


@needs("reference")
@role(
    does=jobs.SETS_ADVANTAGE,
    refuses=[
        *(jobs.SETS_ADVANTAGE, jobs.SHAPES_REWARD, jobs.COMPARES_SAMPLES),
        *(jobs.HAS_TURNS, jobs.LACKS_DEMONSTRATIONS),
    ],
)
def leftover_lunch(state: Any, problems: Sequence[Problem], context: Context) -> tuple[Any, Batch]:
    """A rollout of demonstrations, drawn again in proportion to their positive advantage.

    That is the reward less the starting model's value, which a group of its samples estimates.
    """
    batch = context.reward(context.written(problems, [p.demonstration or "" for p in problems]))
    probes = context.reward(context.sample(problems, model="reference"), counted=False)
    scores = probes.reward.reshape(len(problems), -1)
    value = np.nansum(scores, axis=1) / np.maximum(np.isfinite(scores).sum(axis=1), 1)
    advantage = np.nan_to_num(batch.reward - value).clip(min=0)
    context.log("discarded", (advantage == 0).mean())
    batch = advantages.on_tokens(batch, advantage[:, None])
    if not advantage.any():
        return state, batch
    rows = jax.random.choice(context.key(), len(problems), advantage.shape, p=advantage)
    return state, batch.take(rows).replace(group=np.arange(len(problems)))


@needs("reference_logprob")
@corrections.weighs_for_sampler
def objective(batch: Batch, *, clip: Fraction = 0.9) -> objectives.Terms:
    """REINFORCE, weighted by a whole sequence's ratio to the starting model, within `1 ± clip`."""
    log_ratio = objectives.summed(batch.logprob - batch.reference_logprob, batch)
    ratio = jnp.exp(jax.lax.stop_gradient(log_ratio))[:, None] * jnp.ones(batch.mask.shape)
    weight = jnp.clip(ratio, 1 - clip, 1 + clip)
    loss = -weight * batch.advantage * batch.logprob
    return objectives.policy_terms(loss, weight != ratio, batch, aggregations.sequence_sum)
