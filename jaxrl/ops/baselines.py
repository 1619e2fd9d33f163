"""Centring and scaling of rewards.

`reward` is `[sequence]`, NaN where a sample went unscored. Such samples are left out of every
statistic and get zero. `group` is `[sequence]`, with ids below the number of sequences.
"""

import chex
import jax
import jax.numpy as jnp


@jax.jit
def centre(reward: jax.Array, group: jax.Array) -> jax.Array:
    """Each reward less its group's mean; exactly zero in a group of equal rewards."""
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape([reward, group])
    scored = ~jnp.isnan(reward)
    # The mean of eight 0.35s is not 0.35 in floating point, but the mean of eight zeros is zero.
    best = jax.ops.segment_max(jnp.where(scored, reward, -jnp.inf), group, len(group))[group]
    shifted = jnp.where(scored, reward - best, 0)
    mean = _group_sum(shifted, group) / jnp.maximum(_group_sum(scored, group), 1)
    return jnp.where(scored, shifted - mean, 0)


@jax.jit
def deviation(reward: jax.Array, group: jax.Array) -> jax.Array:
    """`[sequence]`: the sample standard deviation (over n - 1) of each reward's group."""
    count = _group_sum(~jnp.isnan(reward), group)
    return jnp.sqrt(_group_sum(centre(reward, group) ** 2, group) / jnp.maximum(count - 1, 1))


@jax.jit
def leave_one_out(reward: jax.Array, group: jax.Array) -> jax.Array:
    """Each reward less the mean of the others in its group; zero if there are no others."""
    count = _group_sum(~jnp.isnan(reward), group)
    return centre(reward, group) * count / jnp.maximum(count - 1, 1)


@jax.jit
def whiten(values: jax.Array, mask: jax.Array, epsilon: float = 1e-6) -> jax.Array:
    """Gives the unmasked values, of any shape, mean 0 and deviation 1. The rest become zero."""
    chex.assert_equal_shape([values, mask])
    flat = jnp.where(mask, values, jnp.nan).ravel()
    together = jnp.zeros(flat.shape, int)
    return (centre(flat, together) / (deviation(flat, together) + epsilon)).reshape(values.shape)


def _group_sum(values: jax.Array, group: jax.Array) -> jax.Array:
    return jax.ops.segment_sum(values.astype(jnp.float32), group, len(group))[group]
