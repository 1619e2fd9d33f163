"""Attention for each way that tokens are laid out.

A network never computes attention itself. In each layer it hands its queries
`[row, token, head, dim]`, keys and values `[row, token, kv_head, dim]` to an `Attend`, with a cache
that it carries from layer to layer. So one network serves training, prefill and decoding.

Prompts are padded on the left and completions on the right, and `visible` `[row, token]` marks a
prompt's real tokens. A row holds one prompt and all of its group's completions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

# (cache, layer index, queries, keys, values) -> (output shaped like the queries, cache)
Attend = Callable[[Any, jax.Array, jax.Array, jax.Array, jax.Array], tuple[jax.Array, Any]]
_HIDDEN = -1e30  # finite, so that a padding query that sees nothing gives no NaN


class KeyValues(NamedTuple):
    """`[..., token, dim]` each. Caches lead with a layer axis."""

    keys: jax.Array
    values: jax.Array


def causal(visible: jax.Array) -> Attend:
    """Each row is one sequence. Fills a `[layer, row, kv_head, token, dim]` cache, if given one."""

    def attend(
        cache: KeyValues | None, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, KeyValues | None]:
        own = KeyValues(k.swapaxes(1, 2), v.swapaxes(1, 2))
        if cache is not None:
            cache = jax.tree.map(lambda old, new: old.at[layer].set(new), cache, own)
        mask = visible[:, None, None, :] & jnp.tri(q.shape[1], dtype=bool)
        return _attend(q[:, None], [(own, mask)])[:, 0], cache

    return attend


def shared_prompt(visible: jax.Array, group_size: int) -> Attend:
    """Each row is a prompt followed by `group_size` completions, none of which sees another."""
    rows, width = visible.shape

    def attend(
        cache: None, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, None]:
        head, _ = causal(visible)(None, layer, q[:, :width], k[:, :width], v[:, :width])
        if (length := (q.shape[1] - width) // group_size) == 0:
            return head, cache
        prompt = KeyValues(k[:, :width].swapaxes(1, 2), v[:, :width].swapaxes(1, 2))
        q, k, v = (x[:, width:].reshape(rows, group_size, length, *x.shape[2:]) for x in (q, k, v))
        own = KeyValues(*(x.transpose(0, 3, 1, 2, 4) for x in (k, v)))
        tail = _attend(q, [(prompt, visible[:, None, None]), (own, jnp.tri(length, dtype=bool))])
        return jnp.concatenate([head, tail.reshape(rows, -1, *tail.shape[3:])], axis=1), cache

    return attend


def decoding(prompt_cache: KeyValues, visible: jax.Array, position: jax.Array) -> Attend:
    """Each token of a row is the newest of one slot, at `position` `[row, slot]` of its completion.

    The cache is the slots' own, `[layer, row, kv_head, slot, token, dim]`.
    """
    rows, slots = position.shape
    row, slot = jnp.arange(rows)[:, None], jnp.arange(slots)

    def attend(
        cache: KeyValues, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        cache = jax.tree.map(
            lambda old, new: old.at[layer, row, :, slot, position].set(new), cache, KeyValues(k, v)
        )
        prompt, own = jax.tree.map(lambda stack: stack[layer], (prompt_cache, cache))
        written = jnp.arange(own.keys.shape[-2]) <= position[:, :, None, None]
        out = _attend(q[:, :, None], [(prompt, visible[:, None, None]), (own, written)])
        return out[:, :, 0], cache

    return attend


def _attend(q: jax.Array, segments: Sequence[tuple[KeyValues, jax.Array]]) -> jax.Array:
    """One softmax over several segments of keys.

    Args:
      q: `[row, slot, query, head, dim]`.
      segments: keys and values, `[row, kv_head, key, dim]` if the slots share them and otherwise
        `[row, kv_head, slot, key, dim]`, with a mask that broadcasts to `[row, slot, query, key]`.
    """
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
    top = jax.lax.stop_gradient(jnp.stack([s.max(axis=-1, keepdims=True) for s in scores]).max(0))
    weights = [jnp.exp(s - top) for s in scores]
    total = sum(w.sum(axis=-1, keepdims=True) for w in weights)
    mixed = sum(
        jnp.einsum(
            f"rhsqgk,{axis}->rhsqgd", w.astype(q.dtype), values, preferred_element_type=jnp.float32
        )
        for w, axis, ((_, values), _) in zip(weights, axes, segments, strict=True)
    )
    return jnp.asarray(mixed / total, q.dtype).transpose(0, 2, 3, 1, 4, 5).reshape(q.shape)
