"""The maths of `token_stats` on one piece of the vocabulary, for XLA and Pallas alike."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_LOW = -1e30  # finite, so that a word with no weight adds 0 and not NaN


class Sums(NamedTuple):
    """For each token, over the scaled logits `z` of the words seen so far.

    Attributes:
      top: the largest.
      mass: of `exp(z - top)`.
      moment: of `exp(z - top) * (z - top)`.
      total: of `z`.
      picked: the target's, or 0 if it has not been seen.
    """

    top: jax.Array
    mass: jax.Array
    moment: jax.Array
    total: jax.Array
    picked: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Sums":
        return cls(jnp.full(shape, _LOW, jnp.float32), *[jnp.zeros(shape, jnp.float32)] * 4)

    def add(self, z: jax.Array, real: jax.Array, hit: jax.Array, axis: int) -> "Sums":
        """Takes in the `real` words along `axis`. The others may hold anything, even NaN."""

        def over(values: jax.Array) -> jax.Array:
            return values.sum(axis, keepdims=True)

        masked = jnp.where(real, z, _LOW)
        old = self.raised(jnp.maximum(self.top, masked.max(axis, keepdims=True)))
        weights = jnp.exp(shifted := masked - old.top)
        return Sums(
            old.top,
            old.mass + over(weights),
            old.moment + over(weights * shifted),
            old.total + over(jnp.where(real, z, 0)),
            old.picked + over(jnp.where(hit, z, 0)),
        )

    def raised(self, top: jax.Array) -> "Sums":
        """The same sums, measured from a higher `top`."""
        shrink = jnp.exp(shift := self.top - top)
        moment = shrink * (self.moment + shift * self.mass)
        return self._replace(top=top, mass=shrink * self.mass, moment=moment)


class Slopes(NamedTuple):
    """For each token, what turns its raw logits into their gradient. Zeros give zeros."""

    scale: Any
    normaliser: Any
    on_target: Any
    on_all: Any
    by_probability: Any
    by_surprise: Any

    def at(self, raw: jax.Array, hit: jax.Array) -> jax.Array:
        logprobs = raw * self.scale - self.normaliser
        pull = self.by_probability + self.by_surprise * logprobs
        return jnp.where(hit, self.on_target + self.on_all, self.on_all) - jnp.exp(logprobs) * pull
