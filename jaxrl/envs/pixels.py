"""Environments that are seen as pictures, drawn on the device."""

import dataclasses
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.classic import pendulum
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box
from jaxrl.run.parts import Range

_REACH, _RADIUS = 1.25, 0.14  # of the view and of the rod, in rod lengths


def pixel_pendulum(*, size: Annotated[int, Range(at_least=8)] = 64) -> Environment:
    """Pendulum-v1 as `[size, size, 1]` bytes. One picture does not show the speed."""
    plain, pixel = pendulum(), 2 * _REACH / size
    centres = (np.arange(size, dtype=np.float32) + 0.5) * pixel - _REACH
    x, y = np.meshgrid(centres, -centres)

    def draw(state: jax.Array) -> jax.Array:
        across, up = -jnp.sin(state[0]), jnp.cos(state[0])
        along = jnp.clip(x * across + y * up, 0, 1)
        outside = jnp.hypot(x - along * across, y - along * up) - _RADIUS
        return (255 * jnp.clip(0.5 - outside / pixel, 0, 1)).astype(jnp.uint8)[..., None]

    def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        return (state := plain.reset(key, params)[0]), draw(state)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        moved = plain.step(key, state, action, params)
        return moved._replace(observation=draw(moved.state))

    space = Box(0, 255, (size, size, 1), dtype=np.uint8)
    return dataclasses.replace(plain, observation_space=space, reset=reset, step=step)
