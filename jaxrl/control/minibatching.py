"""Shuffled passes over a rollout."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.errors import UserError

T = TypeVar("T")
_PACKED = 2**12  # indices that leave 20 random bits beside them


def passes(
    update: Callable[[T, Any, Any], tuple[T, Any]],
    state: T,
    memory: Any,
    data: Any,
    key: jax.Array,
    epochs: int,
    minibatches: int,
) -> tuple[T, Any]:
    """Calls `update(state, memory, data)` on each minibatch, and stacks its metrics.

    `data` is `[time, copy]` and `memory` is `[copy]`. With any memory, each copy's steps stay in
    order. Without, every step is a sequence of its own.
    """
    memory, data = sharding.constrain((memory, data))  # gathered once, to be shuffled as a whole
    remembers = bool(jax.tree.leaves(memory))
    if not remembers:
        data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], data)
    count = jax.tree.leaves(data)[0].shape[1]
    if count % minibatches:
        what = "config.num_envs, for a recurrent torso" if remembers else "a rollout's steps"
        raise UserError(f"config.agent.minibatches ({minibatches}) must divide {what} ({count}).")

    def one(state: T, chosen: jax.Array) -> tuple[T, Any]:
        before = sharding.constrain(jax.tree.map(lambda x: x[chosen], memory), sharding.DATA)
        steps = jax.tree.map(lambda x: x[:, chosen], data)
        return update(state, before, sharding.constrain(steps, sharding.WHOLE, sharding.DATA))

    return jax.lax.scan(one, state, _orders(key, epochs, count).reshape(epochs * minibatches, -1))


def _orders(key: jax.Array, epochs: int, count: int) -> jax.Array:
    """`[epochs, count]` permutations. A CPU sorts one array much faster than it sorts pairs."""
    index = jnp.tile(jnp.arange(count, dtype=jnp.uint32), (epochs, 1))
    if count > _PACKED:
        return jax.random.permutation(key, index, axis=1, independent=True)
    packed = jax.random.bits(key, index.shape, jnp.uint32) * _PACKED + index
    return jnp.sort(packed, stable=False) % _PACKED
