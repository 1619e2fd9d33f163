"""Policy-gradient losses, elementwise and unreduced.

`log_ratio` is the current log-probability of an action less that before the update. Each returns
the loss, and whether clipping acted on that element.
"""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_MAX_LOG_RATIO = 20  # keeps the exponential finite, far beyond any clip range


def clipped(
    log_ratio: jax.Array, advantage: jax.Array, *, low: ArrayLike, high: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """PPO: no gradient once the ratio has left `[1 - low, 1 + high]` in the favoured direction."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(jnp.minimum(log_ratio, _MAX_LOG_RATIO))
    above = (advantage > 0) & (ratio > 1 + high)
    below = (advantage < 0) & (ratio < 1 - low)
    return -advantage * jnp.where(above, 1 + high, jnp.where(below, 1 - low, ratio)), above | below


def capped_weight(
    logprob: jax.Array, log_ratio: jax.Array, advantage: jax.Array, *, cap: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """REINFORCE, weighted by the detached ratio up to `cap`: every element keeps a gradient."""
    chex.assert_equal_shape([logprob, log_ratio, advantage])
    ratio = jnp.exp(jax.lax.stop_gradient(log_ratio))
    return -jnp.minimum(ratio, cap) * advantage * logprob, ratio > cap


def sequence_log_ratio(log_ratio: jax.Array, mask: jax.Array) -> jax.Array:
    """`[sequence, token]`: each token has its sequence's mean value, and its own gradient."""
    chex.assert_rank(log_ratio, 2)
    chex.assert_equal_shape([log_ratio, mask])
    total = jnp.where(mask, log_ratio, 0).sum(axis=1, keepdims=True)
    mean = total / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)
    return jax.lax.stop_gradient(mean) + (log_ratio - jax.lax.stop_gradient(log_ratio))
