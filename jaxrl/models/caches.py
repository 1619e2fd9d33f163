"""Attention while sampling, over two caches that are `[row, layer, kv_head, entry, token, dim]`.

Each row has a table whose entries are prompts, and slots whose entries are one sequence's own
tokens. A slot names its prompt's place in the table, so a group shares one copy of it.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.kernels.implementations import Impl, for_cpu
from jaxrl.models.attention import Attend, KeyValues, causal, over_blocks, over_segments
from jaxrl.sharding import BATCH, MODEL, WHOLE

LAYOUT = BATCH, WHOLE, MODEL  # rows lead, or mapping over them would transpose it in every layer
# A slot's tokens are read a block at a time, and only as far as the longest has got.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 32, 512


def prefilling(visible: jax.Array, place: jax.Array, impl: Impl = "auto") -> Attend:
    """Puts `[row * prompt, token]` prompts at `place` `[row, prompt]`, unless that is too large."""
    alone = causal(visible, impl)

    def attend(table: KeyValues, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
        def write(old: jax.Array, new: jax.Array, place: jax.Array) -> jax.Array:
            return old.at[layer, :, place].set(new.swapaxes(1, 2), mode="drop")

        new = (x.reshape(*place.shape, *x.shape[1:]) for x in (k, v))
        return alone(None, layer, q, k, v)[0], _written(write, table, KeyValues(*new), place)

    return attend


def continuing(
    table: KeyValues,
    place: jax.Array,
    visible: jax.Array,
    position: jax.Array,
    budget: int,
    slot: jax.Array | None = None,
) -> Attend:
    """Each row is `[lane, query]` flattened: the next tokens of some of its slots.

    Args:
      table: of prompts.
      place: `[row, lane]`, of each lane's prompt in it.
      visible: `[row, lane, token]`, that prompt's real tokens.
      position: `[row, lane, query]`, among the slot's own tokens. Any past the end are dropped.
      budget: the tokens that a slot has room for.
      slot: `[row, lane]`. By default the lanes are the slots.
    """
    rows, lanes, _ = position.shape
    target = jnp.broadcast_to(jnp.arange(lanes) if slot is None else slot, (rows, lanes))
    size = min(budget, _CPU_BLOCK if for_cpu() else _ACCELERATOR_BLOCK)
    # Devices must agree on it, so it is found once and not in every layer.
    longest = jnp.max(position, where=position < budget, initial=0)

    def attend(cache: KeyValues, layer: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
        def write(old: jax.Array, new: jax.Array, slot: jax.Array, at: jax.Array) -> jax.Array:
            return old.at[layer, :, slot[:, None], at].set(new, mode="drop")

        shape = q.shape
        q, k, v = (
            x.reshape(*position.shape, *x.shape[2:])
            for x in sharding.constrain((q, k, v), BATCH, WHOLE, MODEL)
        )
        cache = _written(write, cache, KeyValues(k, v), target, position)
        if table.keys.shape[3] == 1:  # all the slots read it at once
            prompt = jax.tree.map(lambda stack: stack[:, layer, :, 0], table)
        else:
            prompt = jax.tree.map(lambda stack: _pick(stack, layer, place), table)

        def block(index: Any) -> tuple[KeyValues, jax.Array]:
            start = jnp.minimum(index * size, budget - size)  # the last overlaps the one before
            at = start + jnp.arange(size)
            own = jax.tree.map(lambda stack: _pick(stack, layer, slot, start, size), cache)
            return own, (at >= index * size) & (at <= position[..., None])

        first = prompt, visible[:, :, None]
        if size == budget:
            mixed = over_segments(q, [first, block(0)])
        else:
            mixed = over_blocks(q, first, block, longest // size + 1)
        return mixed.reshape(shape), cache

    return attend


def _pick(
    stack: jax.Array, layer: Any, entries: jax.Array | None, start: Any = 0, size: int | None = None
) -> jax.Array:
    """`[row, kv_head, entry, size, dim]` of one layer, for all entries or some of each row's."""
    _, _, heads, every, tokens, dim = stack.shape

    def cut(row: jax.Array, first: Any = 0, count: int = every) -> jax.Array:
        sizes = 1, heads, count, size or tokens, dim
        return jax.lax.dynamic_slice(row, (layer, 0, first, start, 0), sizes)[0]

    if entries is None:
        return jax.vmap(cut)(stack)
    some = jax.vmap(lambda row, entry: cut(row, entry, 1)[:, 0], (None, 0), 1)
    return jax.vmap(some)(stack, entries)


def _written(write: Any, cache: KeyValues, new: KeyValues, *places: jax.Array) -> KeyValues:
    """Mapped over rows, so that the compiler sees that each device writes only its own."""
    each = jax.vmap(write)
    return sharding.constrain(jax.tree.map(lambda *x: each(*x, *places), cache, new), *LAYOUT)
