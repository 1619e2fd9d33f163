"""A compiled loop of any length that adds up its metrics."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
Totals = dict[str, tuple[jax.Array, jax.Array]]  # each metric's sum, and how many went into it


def repeat(
    count: Any, body: Callable[[T, jax.Array], tuple[T, Totals]], carry: T
) -> tuple[T, Totals]:
    """Runs `body(carry, index)` `count` times, which may be traced, and may be 0."""
    once = jax.jit(body, inline=True)  # so that finding the metrics' names costs no second trace
    zeros = jax.tree.map(jnp.zeros_like, once.eval_shape(carry, jnp.uint32(0))[1])

    def add(index: jax.Array, both: tuple[T, Totals]) -> tuple[T, Totals]:
        carry, totals = once(both[0], index)
        return carry, jax.tree.map(jnp.add, both[1], totals)

    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(count), add, (carry, zeros))


def counted(metrics: dict[str, jax.Array]) -> Totals:
    return {
        name: (jnp.mean(value, dtype=jnp.float32), jnp.ones(())) for name, value in metrics.items()
    }
