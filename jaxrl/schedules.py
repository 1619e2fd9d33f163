"""Schedules: functions of the step, counted from 0, that can stand in for a coefficient.

An option named `horizon` that is left at `None` becomes the config's `steps`.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

__all__ = ["cosine", "linear"]


def linear(
    step: ArrayLike, *, peak: float, end: float = 0.0, warmup: int = 0, horizon: int | None = None
) -> jax.Array:
    """Rises to `peak` over `warmup` steps, then goes in a line to `end` at step `horizon`."""
    ramp, progress = _phases(step, warmup, horizon)
    return ramp * (peak + (end - peak) * progress)


def cosine(
    step: ArrayLike, *, peak: float, end: float = 0.0, warmup: int = 0, horizon: int | None = None
) -> jax.Array:
    """As `linear`, along half a cosine."""
    ramp, progress = _phases(step, warmup, horizon)
    return ramp * (end + (peak - end) * (1 + jnp.cos(jnp.pi * progress)) / 2)


def _phases(step: ArrayLike, warmup: int, horizon: int | None) -> tuple[jax.Array, jax.Array]:
    if horizon is None:
        raise ValueError("Outside a config, a schedule needs its `horizon`.")
    step = jnp.asarray(step, jnp.float32)
    rise, fall = float(warmup), float(max(horizon - warmup, 1))  # as integers they could overflow
    ramp = jnp.minimum((step + 1) / (rise + 1), 1)  # never 0, which would waste the first batch
    return ramp, jnp.clip((step - rise) / fall, 0, 1)
