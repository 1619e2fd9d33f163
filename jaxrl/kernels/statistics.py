"""Log-probabilities and entropies from hidden states, without holding all the logits."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.kernels.implementations import Impl, choose

# A chunk aims at this many logits (4 MiB, within a CPU's cache) but is never too thin for a matmul.
_CHUNK_LOGITS = 2**20
_MIN_CHUNK = 1024


class TokenStats(NamedTuple):
    """Three `[tokens]` float32 arrays, all differentiable."""

    logprob: jax.Array
    entropy: jax.Array
    mean_logprob: jax.Array  # the uniform mean over the vocabulary


def token_stats(
    hidden: ArrayLike,
    head: ArrayLike,
    targets: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    impl: Impl = "auto",
) -> TokenStats:
    """Statistics of `softmax(hidden @ head.T / temperature)`, accumulated in float32.

    Args:
      hidden: `[tokens, width]`.
      head: `[vocab, width]`.
      targets: `[tokens]` ids whose log-probability is wanted.
      temperature: positive; one value, or `[tokens]`.
      impl: `reference` builds all the logits; `xla` goes through the vocabulary in chunks.
    """
    hidden, head, targets = jnp.asarray(hidden), jnp.asarray(head), jnp.asarray(targets)
    chex.assert_rank([hidden, head], 2)
    chex.assert_shape(head, (None, hidden.shape[1]))
    chex.assert_shape(targets, hidden.shape[:1])
    chex.assert_type(targets, int)
    scale = jnp.broadcast_to(1 / jnp.asarray(temperature, jnp.float32), targets.shape)
    chunk = min(len(head), max(_MIN_CHUNK, _CHUNK_LOGITS // max(len(hidden), 1) // 128 * 128))
    xla: Callable[..., TokenStats] = functools.partial(chunked, chunk)
    fn = choose(impl, reference=_reference, xla=xla)
    return fn(hidden, head, targets, scale)


def logits(hidden: jax.Array, head: jax.Array) -> jax.Array:
    """`[..., width]` times `[vocab, width]`, in float32 whatever the inputs."""
    return jnp.einsum("...w,vw->...v", hidden, head, preferred_element_type=jnp.float32)


def _reference(
    hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
) -> TokenStats:
    logprobs = jax.nn.log_softmax(logits(hidden, head) * scale[:, None])
    return TokenStats(
        logprob=jnp.take_along_axis(logprobs, targets[:, None], axis=1)[:, 0],
        entropy=-(jnp.exp(logprobs) * logprobs).sum(axis=1),
        mean_logprob=logprobs.mean(axis=1),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def chunked(
    size: int, hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
) -> TokenStats:
    """Visits `size` words at a time, and recomputes their logits in the backward pass."""
    return _forward(size, hidden, head, targets, scale)[0]


class _Chunk(NamedTuple):
    start: jax.Array
    rows: jax.Array  # [size, width] of the head
    fresh: jax.Array  # [size]; the last chunk overlaps the one before, so the head is never padded
    hit: jax.Array  # [tokens, size], true at each token's target


def _chunk(index: jax.Array, size: int, head: jax.Array, targets: jax.Array) -> _Chunk:
    start = jnp.minimum(index * size, len(head) - size)
    ids = start + jnp.arange(size)
    fresh = ids >= index * size
    rows = jax.lax.dynamic_slice_in_dim(head, start, size)
    return _Chunk(start, rows, fresh, fresh & (ids == targets[:, None]))


def _forward(
    size: int, hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
) -> tuple[TokenStats, tuple[jax.Array, ...]]:
    def visit(index: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        # Over the words so far: mass = sum(exp(z - top)), moment = sum(exp(z - top) * (z - top)).
        top, mass, moment, total, picked = carry
        chunk = _chunk(index, size, head, targets)
        z = logits(hidden, chunk.rows) * scale[:, None]
        new_top = jnp.maximum(top, z.max(axis=1))
        shifted, shift = z - new_top[:, None], top - new_top
        weights = jnp.where(chunk.fresh, jnp.exp(shifted), 0)
        return (
            new_top,
            jnp.exp(shift) * mass + weights.sum(axis=1),
            jnp.exp(shift) * (moment + shift * mass) + (weights * shifted).sum(axis=1),
            total + jnp.where(chunk.fresh, z, 0).sum(axis=1),
            picked + jnp.where(chunk.hit, z, 0).sum(axis=1),
        )

    zero = jnp.zeros_like(scale)
    start = (zero - 1e30, zero, zero, zero, zero)
    top, mass, moment, total, picked = jax.lax.fori_loop(0, -(-len(head) // size), visit, start)
    log_mass = jnp.log(mass)
    entropy = log_mass - moment / mass
    stats = TokenStats(picked - top - log_mass, entropy, total / len(head) - top - log_mass)
    return stats, (hidden, head, targets, scale, top + log_mass, entropy)


def _backward(
    size: int, saved: tuple[jax.Array, ...], cotangent: TokenStats
) -> tuple[jax.Array, jax.Array, None, jax.Array]:
    hidden, head, targets, scale, normaliser, entropy = saved
    d_logprob, d_entropy, d_mean = (column[:, None] for column in cotangent)

    def visit(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        d_scaled_hidden, d_head = carry
        chunk = _chunk(index, size, head, targets)
        logprobs = logits(hidden, chunk.rows) * scale[:, None] - normaliser[:, None]
        through_softmax = d_logprob + d_mean + d_entropy * (logprobs + entropy[:, None])
        d_z = d_logprob * chunk.hit + d_mean / len(head) - jnp.exp(logprobs) * through_softmax
        d_raw = jnp.where(chunk.fresh, d_z * scale[:, None], 0).astype(hidden.dtype)
        d_scaled_hidden += jnp.dot(d_raw, chunk.rows, preferred_element_type=jnp.float32)
        d_rows = jnp.dot(d_raw.T, hidden, preferred_element_type=jnp.float32).astype(head.dtype)
        d_rows += jax.lax.dynamic_slice_in_dim(d_head, chunk.start, size)
        return d_scaled_hidden, jax.lax.dynamic_update_slice_in_dim(d_head, d_rows, chunk.start, 0)

    start = (jnp.zeros(hidden.shape, jnp.float32), jnp.zeros_like(head))
    d_hidden, d_head = jax.lax.fori_loop(0, -(-len(head) // size), visit, start)
    # The logits depend on `scale * hidden` alone, which gives one gradient from the other.
    d_scale = (d_hidden * hidden).sum(axis=1) / scale
    return d_hidden.astype(hidden.dtype), d_head, None, d_scale


chunked.defvjp(_forward, _backward)
