"""Losses that compare the members of a group. Arrays are `[sequence]`."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def peers(group: jax.Array, real: jax.Array) -> jax.Array:
    """`[sequence, sequence]`: whether both are real and in one group."""
    chex.assert_rank([group, real], 1)
    return (group[:, None] == group) & real[:, None] & real


def bradley_terry(
    score: jax.Array, rank: jax.Array, together: jax.Array, *, margin: ArrayLike = 0.0
) -> dict[str, jax.Array]:
    """Means over the pairs of each sequence's group in which one has the higher `rank`.

    They are the `loss`, whether the scores are in the right order (`accuracy`, with a tie as half),
    their difference (`margin`) and their squared sum (`offset`). With no such pair they are 0.
    """
    chex.assert_equal_shape([score, rank])
    pairs, ahead = together & (rank[:, None] > rank), score[:, None] - score

    def mean(values: jax.Array) -> jax.Array:
        total, count = (
            jnp.where(together, own.sum(axis=1), 0).sum(axis=1)
            for own in (jnp.where(pairs, values, 0), pairs)
        )
        return total / jnp.maximum(count, 1)

    return {
        "loss": mean(jax.nn.softplus(margin - ahead)),
        "accuracy": mean((jnp.sign(ahead) + 1) / 2),
        "margin": mean(ahead),
        "offset": mean((score[:, None] + score) ** 2),
    }
