"""How a planner weighs its candidates: `[candidate]` returns to weights that add up to 1."""

from typing import Annotated

import jax
import jax.numpy as jnp

from jaxrl.run.parts import Function, Positive, Range, Slot

__all__ = ["cem", "mppi"]

Search = Annotated[Function, Slot(__name__, inputs=("returns",))]


def cem(
    returns: jax.Array, *, elite_share: Annotated[float, Range(above=0, at_most=1)] = 0.1
) -> jax.Array:
    """The cross-entropy method: evenly over the best `elite_share`."""
    count = max(round(elite_share * len(returns)), 1)
    return jnp.zeros_like(returns).at[jax.lax.top_k(returns, count)[1]].set(1 / count)


def mppi(returns: jax.Array, *, temperature: Positive = 1.0) -> jax.Array:
    """Model-predictive path integral: in proportion to `exp(return / temperature)`."""
    return jax.nn.softmax(returns / temperature)
