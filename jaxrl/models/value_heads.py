"""How a network's outputs stand for a value, and how they are fitted to a target."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.errors import UserError
from jaxrl.ops import histograms
from jaxrl.run.parts import Function, Positive, Range, Slot

__all__ = ["hl_gauss", "squared_error", "symexp_two_hot", "two_hot"]

Bins = Annotated[int, Range(at_least=2)]
Value = Annotated[Function, Slot(__name__)]


class ValueHead(NamedTuple):
    """`mean(outputs)` and `loss(outputs, target)` take `[..., size]` outputs and give `[...]`."""

    size: int
    mean: Callable[[jax.Array], jax.Array]
    loss: Callable[[jax.Array, jax.Array], jax.Array]


def squared_error() -> ValueHead:
    """One output, which is the value."""
    return ValueHead(1, lambda x: x[..., 0], lambda x, target: (x[..., 0] - target) ** 2)


def two_hot(*, low: float = -100.0, high: float = 100.0, bins: Bins = 101) -> ValueHead:
    """Cross-entropy with the two atoms around the target, which is clipped to their range."""
    atoms = _spaced(low, high, bins)
    return _classifier(atoms, lambda target: histograms.two_hot(target, atoms))


def symexp_two_hot(*, bins: Bins = 255, reach: Positive = 20.0) -> ValueHead:
    """`two_hot` for values of any size: its atoms are `symexp` of `bins` points within `reach`."""
    half = np.expm1(np.linspace(-reach, reach, bins)[-(bins // 2) :]).astype(np.float32)
    atoms = jnp.asarray(np.r_[-half[::-1], [0] * (bins % 2), half], jnp.float32)

    def mean(logits: jax.Array) -> jax.Array:
        # Mirrored atoms are paired first, or rounding in the huge ones would swamp a mean of 0.
        chances = jax.nn.softmax(logits)
        return ((chances[..., -len(half) :] - chances[..., len(half) - 1 :: -1]) * half).sum(
            axis=-1
        )

    return _classifier(atoms, lambda target: histograms.two_hot(target, atoms))._replace(mean=mean)


def hl_gauss(
    *, low: float = -100.0, high: float = 100.0, bins: Bins = 101, sigma: Positive = 0.75
) -> ValueHead:
    """Cross-entropy with a normal around the clipped target, `sigma` bins wide."""
    edges, deviation = _spaced(low, high, bins + 1), sigma * (high - low) / bins
    centres = (edges[1:] + edges[:-1]) / 2
    return _classifier(centres, lambda target: histograms.gaussian(target, edges, deviation))


def _classifier(atoms: jax.Array, spread: Callable[[jax.Array], jax.Array]) -> ValueHead:
    return ValueHead(
        size=len(atoms),
        mean=lambda logits: (jax.nn.softmax(logits) * atoms).sum(axis=-1),
        loss=lambda logits, target: optax.softmax_cross_entropy(logits, spread(target)),
    )


def _spaced(low: float, high: float, count: int) -> jax.Array:
    if not low < high:
        raise UserError(f"A value head needs low < high, not {low} and {high}.")
    return jnp.linspace(low, high, count)
