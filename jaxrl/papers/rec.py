"""Group-Relative REINFORCE Is Secretly an Off-Policy Algorithm, arXiv 2509.24203.

Every ratio is against the policy that sampled. Use these with centred, unscaled advantages.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.language import Batch, Context, advantages, corrections, needs, objectives
from jaxrl.ops import aggregations, baselines
from jaxrl.ops.reducer import Term
from jaxrl.run.parts import Coefficient, Positive

__all__ = ["asymre", "masked", "opmd", "red_drop", "red_weight"]


@corrections.weighs_for_sampler
def masked(
    batch: Batch,
    *,
    shape: Literal["one_side", "two_side", "ring"] = "one_side",
    importance: bool = False,
    low: Coefficient = 0.2,
    high: Coefficient = 0.2,
    outer_low: Coefficient = 0.6,
    outer_high: Coefficient = 2.0,
    aggregation: objectives.Average = aggregations.token_mean,
) -> objectives.Terms:
    """REC: REINFORCE on the tokens whose ratio is in range, weighted by it only with `importance`.

    `one_side` also keeps all that the update would bring back towards the range, as PPO does.
    `ring` keeps only those of them that lie beyond the outer range.
    """
    ratio = jnp.exp(jnp.minimum(jax.lax.stop_gradient(batch.logprob - batch.sampler_logprob), 20))
    kept, advantage = (ratio >= 1 - low) & (ratio <= 1 + high), batch.advantage
    if shape != "two_side":
        below, above = (outer_low, outer_high) if shape == "ring" else (low, high)
        kept |= (advantage >= 0) & (ratio <= 1 - below) | (advantage <= 0) & (ratio >= 1 + above)
    loss = jnp.where(kept, -advantage * batch.logprob * (ratio if importance else 1), 0)
    return objectives.policy_terms(loss, ~kept, batch, aggregation)


def opmd(batch: Batch, *, tau: Coefficient = 0.1) -> objectives.Terms:
    """A penalty on the square of each token's log-ratio."""
    squares = (batch.logprob - batch.sampler_logprob) ** 2
    return {"drift": Term(squares, batch.mask, coefficient=tau)}


def asymre(batch: Batch, *, tau: Coefficient = 0.1) -> objectives.Terms:
    """A penalty that imitates every sample, which is to lower the baseline by `tau`."""
    return {"imitation": Term(-batch.logprob, batch.mask, coefficient=tau)}


@needs(group_size=2)
@advantages.sets_advantage
def red_drop(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """Drops samples below their group's mean at random until they are half, then centres anew."""
    total, group = advantages.returns_of(batch), batch.group
    below = np.asarray(baselines.centre(total, group)) < 0
    lot, together = (
        np.asarray(jax.random.permutation(context.key(), len(group))),
        group[:, None] == group,
    )
    earlier = (together & below & (lot < lot[:, None])).sum(axis=1)
    dropped = below & (earlier >= (together & ~below & ~np.isnan(total)).sum(axis=1))
    context.log("dropped", dropped.mean())
    advantage = np.asarray(baselines.centre(np.where(dropped, np.nan, total), group))
    batch = batch.replace(mask=batch.mask & ~dropped[:, None])
    return state, advantages.on_tokens(batch, advantage[:, None])


def red_weight(
    state: Any, batch: Batch, context: Context, *, temperature: Positive = 1.0
) -> tuple[Any, Batch]:
    """Follows an advantage, and multiplies it by its exponential."""
    return state, batch.replace(advantage=batch.advantage * np.exp(batch.advantage / temperature))
