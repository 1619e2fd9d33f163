"""Scalars as distributions over bins, so that a value can be learned by classification."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def two_hot(value: jax.Array, atoms: jax.Array) -> jax.Array:
    """`[..., atom]` weights on the two rising atoms around each value, keeping its mean."""
    chex.assert_rank(atoms, 1)
    offset, gaps = jnp.clip(value, atoms[0], atoms[-1])[..., None] - atoms, jnp.diff(atoms)
    below, above = jnp.append(gaps[0], gaps), jnp.append(gaps, gaps[-1])
    return jnp.maximum(1 - jnp.maximum(-offset / below, offset / above), 0)


def gaussian(value: jax.Array, edges: jax.Array, deviation: ArrayLike) -> jax.Array:
    """`[..., bin]`: the share, between each pair of `edges`, of a normal around each value."""
    chex.assert_rank(edges, 1)
    inside = jnp.clip(value, edges[0], edges[-1])[..., None]  # or no mass would be left to share
    below = jax.scipy.special.erf((edges - inside) / (deviation * 2**0.5))
    return jnp.diff(below) / (below[..., -1:] - below[..., :1])
