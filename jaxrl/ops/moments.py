"""A running mean and variance."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp


class Moments(NamedTuple):
    """`weight` counts samples in a float, which cannot overflow. The variance starts at 1."""

    weight: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def add(self, values: jax.Array) -> "Moments":
        """`values` is `[sample, *shape]`."""
        chex.assert_shape(values, (None, *self.mean.shape))
        count = self.weight + len(values)
        share, shift = len(values) / count, values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        return Moments(count, self.mean + share * shift, variance)
