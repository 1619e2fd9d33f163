"""Draws tokens from logits, with temperature, top-k and top-p."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl import sharding
from jaxrl.errors import UserError
from jaxrl.kernels import cutoffs
from jaxrl.kernels.implementations import Impl, resolve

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

    On a mesh each device takes whole rows, so the mesh changes no draw.

    Args:
      key: one key, or `[rows]` keys.
      logits: `[rows, vocab]`; `-inf` forbids a token.
      temperature: one value, or `[rows]`. At 0 the draw is greedy and its log-probability 0.
      top_k: keeps the `top_k` likeliest tokens, and any that tie with the last of them.
      top_p: then keeps the fewest likeliest tokens that hold this share of what is left, and ties.
      impl: `xla` and `pallas` never sort, and draw the same token from a given key. `reference`
        sorts and draws noise for every token, so only its distribution is the same.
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
    limits = top_k if (top_k or vocab) < vocab else None, top_p if top_p != 1 else None
    draw = functools.partial(_draw, resolve(impl, "sample", _trial), limits)
    mesh = sharding.mesh_of(logits)
    split = sharding.spec(mesh, (rows,), sharding.BATCH + sharding.MODEL)
    temperatures = jnp.broadcast_to(jnp.asarray(temperature, jnp.float32), (rows,))
    return sharding.per_device(draw, mesh, split, split)(keys, logits, temperatures)


def _draw(
    impl: Impl, limits: cutoffs.Limits, keys: jax.Array, logits: jax.Array, temperature: jax.Array
) -> Sample:
    """A block is picked by its mass, then a token in it: a few hundred random numbers a row."""
    (rows, vocab), greedy = logits.shape, temperature == 0
    z = logits / jnp.where(greedy, 1, temperature)[:, None]
    z = jnp.pad(z, ((0, 0), (0, -vocab % _BLOCK)), constant_values=-jnp.inf)
    z = z.reshape(rows, -1, _BLOCK)

    def noise(key: jax.Array) -> tuple[jax.Array, ...]:
        pairs = zip(jax.random.split(key), z.shape[1:], strict=True)
        return tuple(jax.random.gumbel(own, (size,)) for own, size in pairs)

    if impl == "reference":
        token, logprob = jax.vmap(functools.partial(_plainly, limits))(greedy, z, keys)
    elif impl == "xla":
        token, logprob = jax.vmap(functools.partial(_in_blocks, limits))(
            greedy, z, *jax.vmap(noise)(keys)
        )
    else:
        from jaxrl.kernels.sampling_pallas import in_blocks

        token, logprob = in_blocks(limits, greedy, z, *jax.vmap(noise)(keys))
    return Sample(jnp.minimum(token, vocab - 1), jnp.where(greedy, 0, logprob))


def _plainly(limits: cutoffs.Limits, greedy: jax.Array, z: jax.Array, key: jax.Array) -> Sample:
    z = cutoffs.restrict(z, limits, cutoffs.by_sorting).ravel()
    token = jnp.argmax(z + ~greedy * jax.random.gumbel(key, z.shape))
    return Sample(token, jax.nn.log_softmax(z)[token])


def _in_blocks(
    limits: cutoffs.Limits, greedy: jax.Array, z: jax.Array, outer: jax.Array, inner: jax.Array
) -> Sample:
    z = cutoffs.restrict(z, limits, cutoffs.by_bits)
    tops = z.max(axis=1)
    masses = jnp.exp(z - tops.max()).sum(axis=1)
    block = jnp.argmax(jnp.where(greedy, tops, jnp.log(masses) + outer))
    within = z[block] - tops.max()
    offset = jnp.argmax(within + ~greedy * inner)
    return Sample(block * _BLOCK + offset, within[offset] - jnp.log(masses.sum()))


def _trial(impl: Impl) -> list[Sample]:
    logits = 3 * np.random.default_rng(0).normal(size=(16, 5000))
    temperature, key = np.linspace(0, 2, 16), jax.random.key(0)
    return [
        sample(key, logits, temperature=temperature, top_k=top_k, top_p=top_p, impl=impl)
        for top_k, top_p in ((None, None), (50, 0.9))
    ]
