"""Products with weights, arranged as XLA runs them fastest on a CPU."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

_THIN = 64  # features; past that, transposing costs more than it saves


def dense(features: int, **options: Any) -> nn.Module:
    """For `[batch, feature]` inputs."""
    return nn.Dense(features, dot_general=lambda x, kernel, *_, **__: _times(x, kernel), **options)


def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel`, with any leading axes. The usual gradient first transposes a large array."""
    return _times(jax.lax.collapse(x, 0, -1), kernel).reshape(*x.shape[:-1], kernel.shape[1])


def streamed(x: jax.Array, turned: jax.Array) -> jax.Array:
    """`x @ turned.T` for a few rows. XLA reads a left side in place, and repacks a right side."""
    keep = jax.lax.optimization_barrier
    columns = keep(jax.lax.collapse(x, 0, -1).T)
    return jnp.reshape(keep(turned @ columns).T, (*x.shape[:-1], len(turned)))


@jax.custom_vjp
def _times(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _backward(saved: tuple[jax.Array, jax.Array], d_y: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    if min(kernel.shape) > _THIN:
        return d_y @ kernel.T, x.T @ d_y

    def transposing_first(x: jax.Array, d_y: jax.Array) -> jax.Array:
        # XLA sends a matmul whose left side is transposed to a slower library.
        keep = jax.lax.optimization_barrier
        return keep(x.T) @ d_y if x.shape[1] <= d_y.shape[1] else keep(keep(d_y.T) @ x).T

    d_kernel = jax.lax.platform_dependent(
        x, d_y, cpu=transposing_first, default=lambda a, b: a.T @ b
    )
    return d_y @ kernel.T, d_kernel


_times.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)
