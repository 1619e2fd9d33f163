"""ROVER, from Random Policy Valuation is Enough for LLM Reasoning, arXiv 2509.24981."""

import jax
import jax.numpy as jnp

from jaxrl.language import Batch, objectives
from jaxrl.ops import aggregations
from jaxrl.ops.reducer import Term
from jaxrl.run.parts import Positive

__all__ = ["objective"]


def objective(
    batch: Batch, *, rho: Positive = 1.0, aggregation: objectives.Average = aggregations.token_mean
) -> objectives.Terms:
    """Reads each log-ratio as an action's value, and fits it to that of a uniformly random policy.

    With one update on a batch, it is REINFORCE.
    """
    value = rho * (batch.logprob - batch.old_logprob)
    uniform = rho * (batch.mean_logprob - batch.old_mean_logprob)
    # The next state is that of the model's next token, which may follow a tool's reply.
    width = batch.mask.shape[1]
    own = jnp.where(batch.mask, jnp.arange(width), width)
    following = jax.lax.cummin(jnp.roll(own, -1, axis=1).at[:, -1].set(width), 1, reverse=True)
    onward = jnp.take_along_axis(uniform, following, axis=1, mode="fill", fill_value=0)
    error = value - jax.lax.stop_gradient(batch.advantage + onward)
    return {
        "policy_loss": Term(error**2, batch.mask, aggregation=aggregation),
        "bootstrap": Term(jnp.abs(onward), batch.mask, coefficient=None),
    }
