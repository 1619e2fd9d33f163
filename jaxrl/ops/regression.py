"""Sparse least squares."""

import chex
import jax
import jax.numpy as jnp

_ROUNDS = 10


def sparse(
    library: jax.Array, target: jax.Array, allowed: jax.Array, *, threshold: float, ridge: float
) -> jax.Array:
    """`[term, outcome]` coefficients, by ridge regression and dropping the small ones, in turn.

    `library` is `[row, term]` and `target` `[row, outcome]`. `allowed` broadcasts to the result.
    `ridge` is relative to each term's mean square.
    """
    chex.assert_rank([library, target], 2)
    scale = jnp.linalg.norm(library, axis=0) + 1e-20
    unit, identity = library / scale, jnp.eye(len(scale))
    gram, moment = (jnp.matmul(unit.T, x, precision="highest") for x in (unit, target))

    def fit(moment: jax.Array, kept: jax.Array) -> jax.Array:
        def refit(kept: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            matrix = jnp.where(kept & kept[:, None], gram, identity) + ridge * identity
            found = _solve(matrix, moment * kept) / scale
            kept &= jnp.abs(found) >= threshold
            return kept, found * kept

        return jax.lax.scan(refit, kept, length=_ROUNDS)[1][-1]

    return jax.vmap(fit, 1, 1)(moment, jnp.broadcast_to(allowed, moment.shape))


def _solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Gauss-Jordan, for a positive definite matrix. Batched LAPACK calls can deadlock on a CPU."""

    def eliminate(index: jax.Array, rows: jax.Array) -> jax.Array:
        pivot = rows[index] / rows[index, index]
        return (rows - rows[:, index, None] * pivot).at[index].set(pivot)

    return jax.lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]
