"""Dual RL, arXiv 2302.08560: other losses for IQL's V, each on `[batch]` gaps Q - V."""

from typing import Annotated

import jax
import jax.numpy as jnp

from jaxrl.run.parts import Positive, Range

__all__ = ["chi_squared", "gumbel", "total_variation"]

_Optimism = Annotated[float, Range(above=0.5, at_most=1)]


def gumbel(gap: jax.Array, *, temperature: Positive = 2.0, cap: Positive = 7.0) -> jax.Array:
    """XQL's, arXiv 2301.02328. V becomes `temperature * log(mean(exp(Q / temperature)))`.

    Scaled gaps are cut at `cap`, and the batch is divided by its largest exponential.
    """
    scaled = jnp.minimum(gap / temperature, cap)
    top = jax.lax.stop_gradient(jnp.maximum(scaled.max(), -1))
    return jnp.exp(scaled - top) - (scaled + 1) * jnp.exp(-top)


def chi_squared(gap: jax.Array, *, optimism: _Optimism = 0.7) -> jax.Array:
    """f-DVL's, for Pearson's divergence. Negative gaps cost only the linear term.

    The paper's `max(u + u^2 / 4, 0)` is the same down to -4, but rises again below that.
    """
    above = jnp.maximum(gap, 0)
    return optimism * (above + above**2 / 4) - (1 - optimism) * gap


def total_variation(gap: jax.Array, *, optimism: _Optimism = 0.8) -> jax.Array:
    """f-DVL's, for total variation. V becomes the `2 - 1 / optimism` quantile of Q."""
    return optimism * jnp.maximum(gap, 0) - (1 - optimism) * gap
