"""Log-probabilities and entropies from hidden states, without holding all the logits."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh
from jax.typing import ArrayLike

from jaxrl import sharding
from jaxrl.kernels.implementations import Impl, resolve
from jaxrl.kernels.softmax import Slopes, Sums
from jaxrl.kernels.statistics_xla import Chunks, logits


class TokenStats(NamedTuple):
    """Three `[tokens]` float32 arrays, all differentiable."""

    logprob: jax.Array
    entropy: jax.Array
    mean_logprob: jax.Array  # the uniform mean over the vocabulary


class Passes(Protocol):
    """The two passes over one device's tokens and words. A target elsewhere is -1."""

    def sums(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
    ) -> Sums: ...

    def gradients(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, slopes: Slopes
    ) -> tuple[jax.Array, jax.Array]: ...


@functools.partial(jax.jit, static_argnames="impl")
def token_stats(
    hidden: ArrayLike,
    head: ArrayLike,
    targets: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    impl: Impl = "auto",
) -> TokenStats:
    """Statistics of `softmax(hidden @ head.T / temperature)`, accumulated in float32.

    On a mesh, tokens are split over the Auto axes `data` and `fsdp`, and the vocabulary over
    `model`. The head is never gathered.

    Args:
      hidden: `[tokens, width]`.
      head: `[vocab, width]`.
      targets: `[tokens]` ids whose log-probability is wanted.
      temperature: positive; one value, or `[tokens]`.
      impl: `reference` builds all the logits. `xla` goes through the vocabulary in chunks. `pallas`
        keeps each block of logits on the chip, and is interpreted off a TPU.
    """
    dtype = jnp.result_type(hidden, head)
    hidden, head, targets = (
        jnp.asarray(hidden, dtype),
        jnp.asarray(head, dtype),
        jnp.asarray(targets),
    )
    chex.assert_rank([hidden, head], 2)
    chex.assert_shape(head, (None, hidden.shape[1]))
    chex.assert_shape(targets, hidden.shape[:1])
    chex.assert_type(targets, int)
    scale = jnp.broadcast_to(1 / jnp.asarray(temperature, jnp.float32), targets.shape)
    chosen = resolve(impl, "token_stats", _trial)
    if chosen == "reference" or not len(hidden):
        return _reference(hidden, head, targets, scale)
    passes: Passes = Chunks()
    if chosen == "pallas":
        from jaxrl.kernels.statistics_pallas import Blocks

        passes = Blocks.fitting(hidden.shape[1], dtype) or passes
    return in_pieces(passes, sharding.mesh_of(head, hidden), hidden, head, targets, scale)


def _reference(
    hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
) -> TokenStats:
    logprobs = jax.nn.log_softmax(logits(hidden, head) * scale[:, None])
    return TokenStats(
        logprob=jnp.take_along_axis(logprobs, targets[:, None], axis=1)[:, 0],
        entropy=-(jnp.exp(logprobs) * logprobs).sum(axis=1),
        mean_logprob=logprobs.mean(axis=1),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def in_pieces(
    passes: Passes,
    mesh: AbstractMesh,
    hidden: jax.Array,
    head: jax.Array,
    targets: jax.Array,
    scale: jax.Array,
) -> TokenStats:
    """The backward pass computes the logits again, once."""
    return _forward(passes, mesh, hidden, head, targets, scale)[0]


def _forward(
    passes: Passes, mesh: AbstractMesh, *inputs: jax.Array
) -> tuple[TokenStats, tuple[jax.Array, ...]]:
    hidden, head, *_ = inputs
    rows, words = _split(mesh, hidden, head)

    def local(hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array) -> Sums:
        own = passes.sums(hidden, head, _own_ids(targets, len(head), words), scale)
        top, *rest = own.raised(jax.lax.pmax(own.top, words))
        return Sums(top, *jax.lax.psum(rest, words))

    layout = jax.P(rows), jax.P(words), jax.P(rows), jax.P(rows)
    top, mass, moment, total, picked = sharding.per_device(local, mesh, layout, layout[0])(*inputs)
    log_mass = jnp.log(mass)
    entropy = log_mass - moment / mass
    stats = TokenStats(picked - top - log_mass, entropy, total / len(head) - top - log_mass)
    return stats, (*inputs, top + log_mass, entropy)


def _backward(
    passes: Passes, mesh: AbstractMesh, saved: tuple[jax.Array, ...], cotangent: TokenStats
) -> tuple[jax.Array, jax.Array, None, jax.Array]:
    hidden, head, _, scale, normaliser, entropy = saved
    rows, words = _split(mesh, hidden, head)
    d_logprob, d_entropy, d_mean = (scale * column for column in cotangent)
    pull = d_logprob + d_mean + d_entropy * entropy
    slopes = Slopes(scale, normaliser, d_logprob, d_mean / len(head), pull, d_entropy)

    def local(hidden: jax.Array, head: jax.Array, targets: jax.Array, slopes: Slopes) -> Any:
        own = _own_ids(targets, len(head), words)
        d_hidden, d_head = passes.gradients(hidden, head, own, slopes)
        return jax.lax.psum(d_hidden, words), jax.lax.psum(d_head, rows)

    layout = jax.P(rows), jax.P(words), jax.P(rows), jax.P(rows)
    d_hidden, d_head = sharding.per_device(local, mesh, layout, layout[:2])(*saved[:3], slopes)
    # The logits depend on `scale * hidden` alone, which gives one gradient from the other.
    d_scale = (d_hidden.astype(jnp.float32) * hidden).sum(axis=1) / scale
    return d_hidden.astype(hidden.dtype), d_head.astype(head.dtype), None, d_scale


in_pieces.defvjp(_forward, _backward)


def _split(mesh: AbstractMesh, hidden: jax.Array, head: jax.Array) -> tuple[sharding.Axes, ...]:
    wanted = (len(hidden), sharding.BATCH), (len(head), sharding.MODEL)
    return tuple(sharding.dividing(mesh, size, axes) for size, axes in wanted)


def _own_ids(targets: jax.Array, size: int, words: sharding.Axes) -> jax.Array:
    own = targets.astype(jnp.int32) - (size * jax.lax.axis_index(words) if words else 0)
    return jnp.where((own >= 0) & (own < size), own, -1)


def _trial(impl: Impl) -> Any:
    """Several blocks each way with a ragged last one, in one span and in several."""
    from jaxrl.kernels.statistics_pallas import Blocks

    rng = np.random.default_rng(0)
    hidden, head = (jnp.asarray(rng.normal(size=(n, 256)), jnp.bfloat16) for n in (1100, 2500))
    targets, cotangent = rng.integers(2500, size=1100), rng.normal(size=(3, 1100))

    def stats(hidden: jax.Array, head: jax.Array) -> TokenStats:
        whole = token_stats(hidden, head, targets, temperature=8.0, impl=impl)
        passes: Passes = Chunks()
        if impl == "pallas" and (blocks := Blocks.fitting(256, head.dtype)):
            passes = dataclasses.replace(blocks, span=blocks.size)
        scale = jnp.full(1100, 0.2)
        split = in_pieces(passes, sharding.mesh_of(), hidden, head, jnp.array(targets), scale)
        return jax.tree.map(jnp.add, whole, split)

    values, backward = jax.vjp(stats, hidden, head)
    return values, backward(TokenStats(*cotangent.astype(np.float32)))
