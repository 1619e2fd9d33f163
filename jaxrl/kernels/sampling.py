"""Draws tokens from logits, with temperature, top-k and top-p."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.errors import UserError
from jaxrl.kernels.implementations import Impl, choose

_BLOCK = 256  # part of the definition of a draw: changing it changes every seed's samples


class Sample(NamedTuple):
    """`[rows]` token ids, and their log-probabilities under the distribution really sampled."""

    token: jax.Array
    logprob: jax.Array


@functools.partial(jax.jit, static_argnames=("top_k", "top_p", "impl"))
def sample(
    key: jax.Array,
    logits: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    impl: Impl = "auto",
) -> Sample:
    """Samples one token a row. With a key for each row, a draw depends on that row alone.

    Args:
      key: one key, or `[rows]` keys.
      logits: `[rows, vocab]`; `-inf` forbids a token.
      temperature: one value, or `[rows]`. At 0 the draw is greedy and its log-probability 0.
      top_k: keeps the `top_k` likeliest tokens, and any that tie with the last of them.
      top_p: then keeps the fewest likeliest tokens that hold this share of what is left, and ties.
      impl: `reference` sorts and draws noise for every token; `xla` does neither. They sample the
        same distribution, though not the same token from a given key.
    """
    logits = jnp.asarray(logits, jnp.float32)
    chex.assert_rank(logits, 2)
    if top_k is not None and top_k < 1:
        raise UserError(f"top_k must be at least 1 or None, not {top_k}.")
    if top_p is not None and not 0 < top_p <= 1:
        raise UserError(f"top_p must be above 0 and at most 1, not {top_p}.")
    rows, vocab = logits.shape
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    keys = key if key.ndim else jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(rows))
    chex.assert_shape(keys, (rows,))
    steps: tuple[Callable[..., jax.Array], Callable[..., Sample]] = choose(
        impl, reference=(_cutoff_by_sorting, _draw_plainly), xla=(_cutoff_by_bits, _draw_in_blocks)
    )
    cutoff, draw = steps

    def one(key: jax.Array, logits: jax.Array, temperature: jax.Array) -> Sample:
        greedy = temperature == 0
        z = logits / jnp.where(greedy, 1, temperature)
        if top_k is not None and top_k < vocab:
            z = jnp.where(z >= cutoff(z, jnp.ones_like(z), top_k), z, -jnp.inf)
        if top_p is not None and top_p < 1:
            mass = jnp.exp(z - z.max())
            z = jnp.where(z >= cutoff(z, mass, top_p * mass.sum()), z, -jnp.inf)
        token, logprob = draw(key, z, jnp.where(greedy, 0.0, 1.0))
        return Sample(token, jnp.where(greedy, 0, logprob))

    temperatures = jnp.broadcast_to(jnp.asarray(temperature, jnp.float32), (rows,))
    return jax.vmap(one)(keys, logits, temperatures)


def _cutoff_by_sorting(z: jax.Array, mass: jax.Array, needed: ArrayLike) -> jax.Array:
    """The largest value such that the entries of `z` at or above it hold the `needed` mass."""
    order = jnp.argsort(-z)
    return z[order[jnp.minimum((jnp.cumsum(mass[order]) < needed).sum(), len(z) - 1)]]


def _cutoff_by_bits(z: jax.Array, mass: jax.Array, needed: ArrayLike) -> jax.Array:
    """The same, settling one bit of the answer in each of 32 passes."""
    bits = jax.lax.bitcast_convert_type(z, jnp.uint32)
    sign = jnp.uint32(1 << 31)
    rank = jnp.where(bits >= sign, ~bits, bits | sign)  # unsigned, in the floats' order

    def settle(index: jax.Array, found: jax.Array) -> jax.Array:
        trial = found | (sign >> index.astype(jnp.uint32))
        return jnp.where(jnp.where(rank >= trial, mass, 0).sum() >= needed, trial, found)

    found = jax.lax.fori_loop(0, 32, settle, jnp.uint32(0))
    return jnp.where(rank >= found, z, jnp.inf).min()


def _draw_plainly(key: jax.Array, z: jax.Array, noise: jax.Array) -> Sample:
    token = jnp.argmax(z + noise * jax.random.gumbel(key, z.shape))
    return Sample(token, jax.nn.log_softmax(z)[token])


def _draw_in_blocks(key: jax.Array, z: jax.Array, noise: jax.Array) -> Sample:
    """Picks a block by its mass, then a token in it: a few hundred random numbers a row."""
    blocks = jnp.pad(z, (0, -len(z) % _BLOCK), constant_values=-jnp.inf).reshape(-1, _BLOCK)
    tops = blocks.max(axis=1)
    top = tops.max()
    masses = jnp.exp(blocks - top).sum(axis=1)
    outer, inner = jax.random.split(key)
    perturbed = jnp.log(masses) + jax.random.gumbel(outer, masses.shape)
    block = jnp.argmax(jnp.where(noise > 0, perturbed, tops))
    within = blocks[block] - top
    offset = jnp.argmax(within + noise * jax.random.gumbel(inner, (_BLOCK,)))
    return Sample(block * _BLOCK + offset, within[offset] - jnp.log(masses.sum()))
