"""Losses that agents for stored data differ in."""

from typing import Annotated

import chex
import jax
import jax.numpy as jnp

from jaxrl.run.parts import Fraction, Function, NonNegative, Slot

__all__ = ["expectile", "highest_value", "near_data"]

ValueLoss = Annotated[Function, Slot(__name__, only=("expectile",), inputs=("gap",))]
ActorLoss = Annotated[
    Function, Slot(__name__, only=("highest_value", "near_data"), inputs=("q", "action", "stored"))
]


def expectile(gap: jax.Array, *, level: Fraction = 0.7) -> jax.Array:
    """IQL's, on `[batch]` gaps Q - V. As `level` nears 1, V nears the best Q in the data."""
    return jnp.where(gap < 0, 1 - level, level) * gap**2


def highest_value(q: jax.Array, action: jax.Array, stored: jax.Array) -> jax.Array:
    """`[batch]` losses, from the values of the actor's `[batch, size]` actions."""
    return -q


def near_data(
    q: jax.Array, action: jax.Array, stored: jax.Array, *, value_weight: NonNegative = 2.5
) -> jax.Array:
    """TD3+BC's, arXiv 2106.06860: the value in units of its own size, and cloning of `stored`."""
    chex.assert_equal_shape([action, stored])
    size = jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-8
    return ((action - stored) ** 2).mean(axis=1) - value_weight * q / size
