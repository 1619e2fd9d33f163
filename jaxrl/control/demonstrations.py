"""Datasets that scripts play. A script is `(spaces, [batch] observations, key) -> actions`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from jaxrl.control.collection import Collector
from jaxrl.control.examining import Recorder
from jaxrl.data.episodes import Episode
from jaxrl.envs import catalogue, mazes
from jaxrl.envs.environment import Environment
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Function, Natural, NonNegative, Slot

__all__ = ["played", "random", "rock", "shortest_path", "swing_up"]

Script = Annotated[
    Function,
    Slot(
        __name__,
        only=("random", "rock", "shortest_path", "swing_up"),
        inputs=("spaces", "seen", "key"),
    ),
]


def random(spaces: Spaces, seen: jax.Array, key: jax.Array) -> jax.Array:
    """Uniform actions."""
    return spaces.action.sample(key, len(seen))


def rock(spaces: Spaces, seen: jax.Array, key: jax.Array) -> jax.Array:
    """On either MountainCar, pushes the way that the car is already going."""
    push = jnp.where(seen[:, 1] < 0, -1, 1)
    return push + 1 if isinstance(spaces.action, Discrete) else push[:, None].astype(jnp.float32)


def shortest_path(
    spaces: Spaces, seen: jax.Array, key: jax.Array, *, layout: Sequence[str]
) -> jax.Array:
    """In a `point_maze` with the walls of `layout`, heads for that layout's G."""
    onward = mazes.next_cells(layout)
    point = (seen + 1) * (jnp.array(onward.shape[:2]) - 1) / 2
    way = jnp.asarray(onward)[*jnp.floor(point + 0.5).astype(int).T] - point
    return way / jnp.maximum(abs(way).max(axis=1, keepdims=True), 0.5)


def swing_up(spaces: Spaces, seen: jax.Array, key: jax.Array) -> jax.Array:
    """On Pendulum, brings the rod to the energy that it has when upright, and catches it there."""
    cos, sin, spin = seen.T
    excess = spin**2 / 2 + 15 * (cos - 1)
    torque = jnp.where(cos > 0.9, -5 * sin - spin, -excess * jnp.where(spin < 0, -1, 1))
    return jnp.clip(torque, -1, 1)[:, None]


def played(
    spaces: Spaces,
    *,
    script: Script = random,
    episodes: Count = 100,
    noise: NonNegative = 0.0,
    env: catalogue.EnvPart | None = None,
    seed: Natural = 0,
) -> Iterator[Episode]:
    """Episodes of a `script`, by default in `config.env`. They are the same for every run's seed.

    `noise` is a deviation for continuous actions, and the chance of a random discrete one.
    """
    if env is None or not isinstance(world := catalogue.build(env), Environment):
        raise UserError("A script plays in an env that steps on the device.")

    def act(memory: Any, seen: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        keys = jax.random.split(key, 3)
        action = script(spaces, seen, keys[0])
        if isinstance(spaces.action, Discrete):
            slips = jax.random.uniform(keys[1], action.shape) < noise
            return memory, jnp.where(slips, random(spaces, seen, keys[2]), action)
        return memory, action + noise * jax.random.normal(keys[1], action.shape)

    collector = Collector(DeviceVector(world, min(episodes, 32)), world.action_space, lambda _: ())
    yield from Recorder(collector, lambda _: act).episodes((), jax.random.key(seed), episodes)
