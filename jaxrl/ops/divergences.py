"""One-sample estimators of KL(policy || reference), elementwise.

Each takes `log_ratio`, the policy's log-probability of a token that it sampled less the
reference's. Their gradients differ, which matters when they are used as losses.
"""

import jax
import jax.numpy as jnp

__all__ = ["k1", "k2", "k3"]


def k1(log_ratio: jax.Array) -> jax.Array:
    """Unbiased. Its expected gradient is zero, so it belongs in the reward and not in the loss."""
    return log_ratio


def k2(log_ratio: jax.Array) -> jax.Array:
    """Biased, but its expected gradient is that of KL(policy || reference)."""
    return log_ratio**2 / 2


def k3(log_ratio: jax.Array) -> jax.Array:
    """Unbiased and never negative. Its expected gradient is that of KL(reference || policy)."""
    log_ratio = jnp.maximum(log_ratio, -20)  # keeps the exponential finite
    return jnp.expm1(-log_ratio) + log_ratio
