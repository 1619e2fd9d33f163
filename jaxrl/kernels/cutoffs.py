"""Top-k and top-p on one row's scaled logits, laid out as `[block, word]`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# (z, mass, needed) -> the largest value such that the entries at or above it hold the needed mass
Cutoff = Callable[[jax.Array, jax.Array, Any], jax.Array]
Limits = tuple[int | None, float | None]  # top_k and top_p


def restrict(z: jax.Array, limits: Limits, cutoff: Cutoff) -> jax.Array:
    """Sets what falls outside to `-inf`. Ties with the last that is kept stay."""
    top_k, top_p = limits
    if top_k is not None:
        z = jnp.where(z >= cutoff(z, jnp.ones_like(z), top_k), z, -jnp.inf)
    if top_p is not None:
        mass = jnp.exp(z - whole(jnp.max, z))
        z = jnp.where(z >= cutoff(z, mass, top_p * whole(jnp.sum, mass)), z, -jnp.inf)
    return z


def by_sorting(z: jax.Array, mass: jax.Array, needed: Any) -> jax.Array:
    order = jnp.argsort(-z.ravel())
    short = (jnp.cumsum(mass.ravel()[order]) < needed).sum()
    return z.ravel()[order[jnp.minimum(short, z.size - 1)]]


def by_bits(z: jax.Array, mass: jax.Array, needed: Any) -> jax.Array:
    """Settles one bit of the answer in each of 32 passes."""
    bits = jax.lax.bitcast_convert_type(z, jnp.int32)
    rank = jnp.where(bits < 0, bits ^ (2**31 - 1), bits)  # integers in the floats' order

    def settle(index: jax.Array, found: jax.Array) -> jax.Array:
        trial = found ^ (1 << (31 - index))  # flipping the sign bit raises it, as setting any does
        return jnp.where(whole(jnp.sum, jnp.where(rank >= trial, mass, 0)) >= needed, trial, found)

    found = jax.lax.fori_loop(0, 32, settle, jnp.full((1, 1), -(2**31), jnp.int32))
    return whole(jnp.min, jnp.where(rank >= found, z, jnp.inf))


def whole(reduction: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
    """`[1, 1]`, since a TPU's scalars are far from its vectors."""
    return reduction(reduction(x, axis=0, keepdims=True), axis=1, keepdims=True)
