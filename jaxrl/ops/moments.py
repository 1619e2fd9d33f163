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

    def add(self, values: jax.Array, mask: jax.Array | None = None) -> "Moments":
        """`values` is `[sample, *shape]`. A `[sample]` mask must leave one or more."""
        chex.assert_shape(values, (None, *self.mean.shape))
        where = None if mask is None else mask.reshape(-1, *[1] * self.mean.ndim)
        count = self.weight + (new := len(values) if mask is None else mask.sum())
        share, shift = new / count, jnp.mean(values, axis=0, where=where) - self.mean
        own = jnp.var(values, axis=0, where=where)
        variance = (1 - share) * (self.variance + share * shift**2) + share * own
        return Moments(count, self.mean + share * shift, variance)
