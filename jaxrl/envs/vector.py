"""Many copies of an environment, with the one implementation of time limits and auto-reset."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxrl.envs.environment import Environment


class Position(NamedTuple):
    """Where each copy stands. `first` marks an episode's first observation."""

    state: Any
    observation: jax.Array
    first: jax.Array


class Result(NamedTuple):
    """`next_observation` is what the action led to, even if the copy has since been reset."""

    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    next_observation: jax.Array


class Vector(Protocol):
    """Every array leads with an axis of `count` copies. `lane` numbers the seed that owns them."""

    @property
    def count(self) -> int: ...

    def reset(self, key: jax.Array, lane: jax.Array) -> Position: ...

    def step(
        self, key: jax.Array, lane: jax.Array, position: Position, action: jax.Array
    ) -> tuple[Position, Result]: ...


@dataclasses.dataclass(frozen=True)
class DeviceVector:
    """Its state is the environment's, and the age of each episode."""

    env: Environment
    count: int

    def reset(self, key: jax.Array, lane: jax.Array) -> Position:
        keys = jax.random.split(key, self.count)
        state, observation = jax.vmap(self.env.reset, (0, None))(keys, self.env.params)
        age = jnp.zeros(self.count, int)
        return Position((strong(state), age), self._observed(observation), age == 0)

    def step(
        self, key: jax.Array, lane: jax.Array, position: Position, action: jax.Array
    ) -> tuple[Position, Result]:
        # Two streams, so that neither is computed on a step that does not draw from it.
        keys, (state, age) = (
            jax.random.split(jax.random.fold_in(key, 0), self.count),
            position.state,
        )
        moved = jax.vmap(self.env.step, (0, 0, 0, None))(keys, state, action, self.env.params)
        result = Result(
            reward=jnp.asarray(moved.reward, jnp.float32),
            terminated=jnp.asarray(moved.terminated, bool),
            truncated=jnp.asarray(moved.truncated, bool) | (age + 1 >= self.env.max_steps),
            next_observation=self._observed(moved.observation),
        )
        over = result.terminated | result.truncated
        onward = Position((strong(moved.state), age + 1), result.next_observation, over)

        def restart() -> Position:
            fresh = self.reset(jax.random.fold_in(key, 1), lane)
            return jax.tree.map(lambda *pair: where(over, *pair), fresh, onward)

        return jax.lax.cond(over.any(), restart, lambda: onward), result

    def _observed(self, observation: Any) -> jax.Array:
        return jnp.asarray(observation, self.env.observation_space.dtype)


def where(flag: jax.Array, then: jax.Array, otherwise: jax.Array) -> jax.Array:
    """Chooses whole rows by a flag that has only their leading axes."""
    return jnp.where(flag.reshape(flag.shape + (1,) * (then.ndim - flag.ndim)), then, otherwise)


def strong(tree: Any) -> Any:
    """Python numbers in a state would change its type after a step, and compile it twice."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, jnp.result_type(x)) if jax.typeof(x).weak_type else x, tree
    )
