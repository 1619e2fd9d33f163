"""Attention for each way that tokens are laid out, in memory that is linear in their number.

A network never computes attention itself. In each layer it hands its queries
`[row, token, head, dim]`, keys and values `[row, token, kv_head, dim]` to an `Attend`, with a cache
that it carries from layer to layer. So one network serves training, prefill and decoding.

Prompts are padded on the left and completions on the right, and `visible` `[row, token]` marks a
prompt's real tokens. A row holds one prompt and some of its group's completions. `caches` has the
layouts of sampling.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import sharding
from jaxrl.kernels.implementations import Impl, resolve
from jaxrl.sharding import BATCH, MODEL, WHOLE

# (cache, layer index, queries, keys, values) -> (output shaped like the queries, cache)
Attend = Callable[[Any, jax.Array, jax.Array, jax.Array, jax.Array], tuple[jax.Array, Any]]
_HIDDEN = -1e30  # finite, so that a padding query that sees nothing gives no NaN
_BLOCK = 256  # queries whose scores exist at once
_STRETCHES = 4  # each sees only the keys up to its end, which saves most of the masked half


class KeyValues(NamedTuple):
    """`[..., token, dim]` each."""

    keys: jax.Array
    values: jax.Array


# Keys and values, `[row, kv_head, key, dim]` if the slots share them and otherwise
# `[row, kv_head, slot, key, dim]`, with a mask that broadcasts to `[row, slot, query, key]`.
_Segment = tuple[KeyValues, jax.Array]


def causal(visible: jax.Array, impl: Impl = "auto") -> Attend:
    """Each row is one sequence."""
    return shared_prompt(visible, 1, impl)


def shared_prompt(visible: jax.Array, group_size: int, impl: Impl = "auto") -> Attend:
    """Each row is a prompt followed by `group_size` completions, none of which sees another."""
    rows, width = visible.shape

    def attend(
        cache: None, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, None]:
        q, k, v = sharding.constrain((q, k, v), BATCH, WHOLE, MODEL)
        length = (q.shape[1] - width) // group_size
        if width + length > _BLOCK and resolve(impl, "attention", _trial) == "pallas":
            from jaxrl.kernels import splash

            return splash.attend(q, k, v, visible, group_size), cache
        block = q.shape[1] if impl == "reference" else _BLOCK
        prompt = KeyValues(k[:, :width].swapaxes(1, 2), v[:, :width].swapaxes(1, 2))
        shown = visible[:, None, None]
        head = _in_order(q[:, None, :width], (prompt, shown), [], block)[:, 0]
        if length == 0:
            return head, cache
        q, k, v = (x[:, width:].reshape(rows, group_size, length, *x.shape[2:]) for x in (q, k, v))
        own = KeyValues(*(x.transpose(0, 3, 1, 2, 4) for x in (k, v)))
        tail = _in_order(q, (own, jnp.ones(length, bool)), [(prompt, shown)], block)
        return jnp.concatenate([head, jax.lax.collapse(tail, 1, 3)], axis=1), cache

    return attend


def _in_order(q: jax.Array, own: _Segment, before: Sequence[_Segment], block: int) -> jax.Array:
    """Each of `[row, slot, query, head, dim]` sees `before`, and `own` up to its own place."""
    length = q.shape[2]

    def some(q: jax.Array, start: Any, seen: int) -> jax.Array:
        earlier = jnp.arange(seen) <= start + jnp.arange(q.shape[2])[:, None]
        cut = jax.tree.map(lambda x: x[..., :seen, :], own[0])
        return over_segments(q, [*before, (cut, own[1][..., :seen] & earlier)])

    if length <= block:
        return some(q, 0, length)
    q = jnp.pad(q, ((0, 0), (0, 0), (0, -length % block), (0, 0), (0, 0)))
    blocks = jnp.moveaxis(q.reshape(*q.shape[:2], -1, block, *q.shape[3:]), 2, 0)
    again = jax.checkpoint(some, prevent_cse=False, static_argnums=2)

    def stretch(first: int, end: int) -> jax.Array:
        inputs = blocks[first:end], block * jnp.arange(first, end)
        return jax.lax.map(lambda one: again(*one, min(end * block, length)), inputs)

    edges = sorted({len(blocks) * n // _STRETCHES for n in range(_STRETCHES + 1)})
    mixed = jnp.concatenate([stretch(*pair) for pair in itertools.pairwise(edges)])
    return jnp.moveaxis(mixed, 0, 2).reshape(q.shape)[:, :, :length]


def over_segments(q: jax.Array, segments: Sequence[_Segment]) -> jax.Array:
    """One softmax for each of `[row, slot, query, head, dim]`, over several segments of keys."""
    return _sums(q, segments).mean(q)


def over_blocks(
    q: jax.Array, first: _Segment, block: Callable[[jax.Array], _Segment], count: jax.Array
) -> jax.Array:
    """The same over `first` and `count` blocks. One that is all hidden changes no bit."""

    def add(index: jax.Array, before: _Sums) -> _Sums:
        return _sums(q, [block(index)], before)

    return _Sums(*jax.lax.fori_loop(0, count, add, _sums(q, [first]))).mean(q)


class _Sums(NamedTuple):
    """`[row, kv_head, slot, query, head of its group, 1 or dim]`, in units of `exp(top)`."""

    top: jax.Array
    total: jax.Array
    mixed: jax.Array

    def mean(self, q: jax.Array) -> jax.Array:
        mixed = (self.mixed / self.total).astype(q.dtype)
        return mixed.transpose(0, 2, 3, 1, 4, 5).reshape(q.shape)


def _sums(q: jax.Array, segments: Sequence[_Segment], before: _Sums | None = None) -> _Sums:
    chex.assert_rank(q, 5)
    rows, slots, queries, _, dim = q.shape
    kv_heads = segments[0][0].keys.shape[1]
    grouped = q.reshape(rows, slots, queries, kv_heads, -1, dim).transpose(0, 3, 1, 2, 4, 5)
    scores, axes = [], []
    for (keys, _), mask in segments:
        axes.append("rhskd" if keys.ndim == 5 else "rhkd")
        dots = jnp.einsum(
            f"rhsqgd,{axes[-1]}->rhsqgk", grouped, keys, preferred_element_type=jnp.float32
        )
        mask = jnp.broadcast_to(mask, (rows, slots, queries, keys.shape[-2]))
        scores.append(jnp.where(mask[:, None, :, :, None], dots * dim**-0.5, _HIDDEN))
    tops = [s.max(axis=-1, keepdims=True) for s in scores] + ([before.top] if before else [])
    top = jax.lax.stop_gradient(jnp.stack(tops).max(0))
    weights = [jnp.exp(s - top) for s in scores]
    total = sum(w.sum(axis=-1, keepdims=True) for w in weights)
    mixed = sum(
        jnp.einsum(
            f"rhsqgk,{axis}->rhsqgd", w.astype(q.dtype), values, preferred_element_type=jnp.float32
        )
        for w, axis, ((_, values), _) in zip(weights, axes, segments, strict=True)
    )
    if before:
        kept = jnp.exp(before.top - top)
        total, mixed = total + kept * before.total, mixed + kept * before.mixed
    return _Sums(top, jnp.asarray(total), jnp.asarray(mixed))


def _trial(impl: Impl) -> Any:
    rng, visible = np.random.default_rng(0), jnp.arange(96) >= jnp.array([[0], [40]])
    q, k, v, cotangent = (
        jnp.asarray(rng.normal(size=(2, 96 + 2 * 700, heads, 128)), jnp.bfloat16)
        for heads in (4, 2, 2, 4)
    )

    def completions(group_size: int, *inputs: jax.Array) -> jax.Array:
        return shared_prompt(visible, group_size, impl)(None, jnp.array(0), *inputs)[0][:, 96:]

    mixed, backward = jax.vjp(lambda *x: completions(1, *x) + completions(2, *x), q, k, v)
    return mixed, backward(cotangent[:, 96:])
