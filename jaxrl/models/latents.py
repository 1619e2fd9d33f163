"""The random part of a state-space model's state, and the objective that shapes it."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.run.parts import Count, Fraction, Function, NonNegative, Positive, Slot

__all__ = ["categorical", "gaussian", "reconstruction"]

CodePart = Annotated[Function, Slot(__name__, only=("categorical", "gaussian"))]
ObjectivePart = Annotated[Function, Slot(__name__, only=("reconstruction",))]


class Code(NamedTuple):
    """A distribution over `[..., size]` codes, set by a network's `[..., outputs]`.

    Attributes:
      sample: `(key, outputs) ->` a differentiable draw, or with no key the mode.
      divergence: `(outputs of q, outputs of p) ->` the `[...]` KL(q || p) of whole codes.
    """

    size: int
    outputs: int
    sample: Callable[[Any, jax.Array], jax.Array]
    divergence: Callable[[jax.Array, jax.Array], jax.Array]


class Terms(NamedTuple):
    """What an objective is made of, each `[batch, time]`.

    Attributes:
      observation: the decoder's squared errors, with one more axis for the observation's entries.
      dynamics: KL(posterior || prior), whose gradient reaches only the prior.
      representation: the same number, whose gradient reaches only the posterior.
      mask: the steps that count.
    """

    observation: jax.Array
    dynamics: jax.Array
    representation: jax.Array
    mask: jax.Array


class Objective(NamedTuple):
    """The model adds its losses for the reward and the episode's end to this one.

    Attributes:
      loss: `(state, terms, step) -> (state, [batch, time] loss, metrics)`.
      init: `() -> state`.
      reconstructs: whether the decoder's errors shape the state. If not, it is only a probe.
    """

    loss: Callable[[Any, Terms, jax.Array], tuple[Any, jax.Array, dict[str, jax.Array]]]
    init: Callable[[], Any] = tuple
    reconstructs: bool = True


def categorical(*, count: Count = 32, classes: Count = 4, uniform: Fraction = 0.01) -> Code:
    """`count` one-hot choices with straight-through gradients, each in part `uniform`."""

    def chances(outputs: jax.Array) -> jax.Array:
        # Classes come first, since a short last axis wastes vector lanes.
        logits = outputs.reshape(*outputs.shape[:-1], classes, count)
        return (1 - uniform) * jax.nn.softmax(logits, axis=-2) + uniform / classes

    def sample(key: Any, outputs: jax.Array) -> jax.Array:
        p = chances(outputs)
        if key is None:
            chosen = p.argmax(axis=-2)
        else:  # one random number for each choice, not for each class
            mark = jax.random.uniform(key, p[..., :1, :].shape)
            below = jax.lax.associative_scan(jnp.add, jax.lax.stop_gradient(p), axis=-2)
            chosen = (below[..., :-1, :] <= mark).sum(axis=-2)
        hot = jax.nn.one_hot(chosen, classes, axis=-2)
        return (hot + (p - jax.lax.stop_gradient(p))).reshape(outputs.shape)

    def divergence(first: jax.Array, second: jax.Array) -> jax.Array:
        q, p = chances(first), chances(second)
        return (q * (jnp.log(q + 1e-30) - jnp.log(p + 1e-30))).sum(axis=(-2, -1))

    return Code(count * classes, count * classes, sample, divergence)


def gaussian(*, size: Count = 30, min_std: Positive = 0.1) -> Code:
    """`size` independent normals."""

    def normal(outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        return outputs[..., :size], jax.nn.softplus(outputs[..., size:]) + min_std

    def sample(key: Any, outputs: jax.Array) -> jax.Array:
        mean, std = normal(outputs)
        return mean if key is None else mean + std * jax.random.normal(key, mean.shape)

    def divergence(first: jax.Array, second: jax.Array) -> jax.Array:
        (mean, std), (centre, width) = normal(first), normal(second)
        ratio = (std / width) ** 2
        return (ratio + ((mean - centre) / width) ** 2 - 1 - jnp.log(ratio)).sum(axis=-1) / 2

    return Code(size, 2 * size, sample, divergence)


def reconstruction(
    *, free_nats: NonNegative = 1.0, dynamics: NonNegative = 1.0, representation: NonNegative = 0.1
) -> Objective:
    """DreamerV3's. A step's divergence costs nothing up to `free_nats`; the others are weights."""

    def loss(state: Any, terms: Terms, step: jax.Array) -> Any:
        total = terms.observation.sum(axis=-1) + dynamics * jnp.maximum(terms.dynamics, free_nats)
        return state, total + representation * jnp.maximum(terms.representation, free_nats), {}

    return Objective(loss)
