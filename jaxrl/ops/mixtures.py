"""Mixtures of normals with full covariances, fitted by expectation-maximisation."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

_ROUNDS, _RIDGE = 30, 1e-4


class Mixture(NamedTuple):
    """`[component]` weights, of which the unused are 0, `[component, size]` means, and each
    covariance's `[size, size]` lower Cholesky factor.
    """

    weight: jax.Array
    mean: jax.Array
    root: jax.Array

    def joint(self, points: jax.Array) -> jax.Array:
        """`[point, component]`: the log of each weight times its density."""
        offsets = (points - self.mean[:, None]).swapaxes(1, 2)
        white = jax.lax.linalg.triangular_solve(self.root, offsets, left_side=True, lower=True)
        volume = jnp.log(jnp.diagonal(self.root, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(axis=1)
        return jnp.log(self.weight) - volume - (white**2).sum(axis=1).T / 2


def fit(points: jax.Array, count: jax.Array | int, most: int, key: jax.Array) -> Mixture:
    """`count` components in room for `most`, on `[point, size]` points of about unit scale."""
    chex.assert_rank(points, 2)
    used = jnp.arange(most) < count

    def maximise(owned: jax.Array) -> Mixture:
        mass = owned.sum(axis=0) + 1e-9
        mean = owned.T @ points / mass[:, None]
        offsets = points - mean[:, None]
        spread = jnp.einsum("pc,cpi,cpj->cij", owned / mass, offsets, offsets, precision="highest")
        root = jnp.linalg.cholesky(spread + _RIDGE * jnp.eye(points.shape[1]))
        return Mixture(used * mass / len(points), mean, root)

    def seed(index: int, gaps: jax.Array) -> jax.Array:
        """As in k-means++."""
        far = jnp.where(index == 0, 1, gaps.min(axis=1)) + 1e-12
        centre = jax.random.choice(jax.random.fold_in(key, index), points, p=far)
        return gaps.at[:, index].set(((points - centre) ** 2).sum(axis=1))

    gaps = jax.lax.fori_loop(0, count, seed, jnp.full((len(points), most), jnp.inf))
    start = maximise(jax.nn.one_hot(gaps.argmin(axis=1), most))
    return jax.lax.fori_loop(
        0, _ROUNDS, lambda _, old: maximise(jax.nn.softmax(old.joint(points))), start
    )


def best_fit(points: jax.Array, fewest: int, most: int, key: jax.Array) -> Mixture:
    """The number of components with the lowest AIC."""
    size = points.shape[1]

    def judged(count: jax.Array) -> tuple[jax.Array, Mixture]:
        mixture = fit(points, count, most, key)
        free = count * (1 + size + size * (size + 1) // 2) - 1
        return free - jax.nn.logsumexp(mixture.joint(points), axis=1).sum(), mixture

    halved, each = jax.lax.map(judged, jnp.arange(fewest, most + 1))
    return jax.tree.map(lambda stack: stack[jnp.nanargmin(halved)], each)
