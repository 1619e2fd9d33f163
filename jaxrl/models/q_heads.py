"""From a network's `[batch, 1 + action, size]` outputs to each action's `[batch, action, size]`."""

from typing import Annotated

import jax

from jaxrl.run.parts import Function, Slot

__all__ = ["duelling", "plain"]

QHead = Annotated[Function, Slot(__name__, inputs=("outputs",))]


def plain(outputs: jax.Array) -> jax.Array:
    """Each action has its own outputs."""
    return outputs[:, 1:]


def duelling(outputs: jax.Array) -> jax.Array:
    """The state's value, plus each action's advantage less their mean."""
    value, advantage = outputs[:, :1], outputs[:, 1:]
    return value + advantage - advantage.mean(axis=1, keepdims=True)
