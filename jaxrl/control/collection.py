"""An agent acting in copies of an environment: for training, and for evaluation."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.control.agent import Rollout
from jaxrl.data.transitions import Transition
from jaxrl.envs.environment import scheduled
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.envs.vector import DeviceVector, Position, Vector, where

# (memory, raw observations, key) -> (memory, actions in the agent's units)
Act = Callable[[Any, jax.Array, jax.Array], tuple[Any, jax.Array]]


class Episodes(NamedTuple):
    """The episodes under way, one for each copy, with their raw `score` and `length` so far."""

    position: Position
    memory: Any
    score: jax.Array
    length: jax.Array


@dataclasses.dataclass(frozen=True)
class Collector:
    """`label` reads what a rollout should keep of the vector's state before each step."""

    vector: Vector
    actions: Discrete | Box
    blank_memory: Callable[[int], Any]
    label: Callable[[Any], Any] = lambda state: None

    def under(self, params: Any) -> "Collector":
        """In the same environment on the device, with other `params`."""
        vector = self.vector
        assert isinstance(vector, DeviceVector)
        env = dataclasses.replace(vector.env, params=params)
        return dataclasses.replace(self, vector=DeviceVector(env, vector.count))

    def at(self, step: Any, *, examining: bool = False) -> "Collector":
        """In the environment as its schedule has it at this step of training."""
        if not (isinstance(self.vector, DeviceVector) and (env := self.vector.env).schedule):
            return self
        return self.under(scheduled(env, step, examining=examining).params)

    def start(self, key: jax.Array, lane: jax.Array) -> Episodes:
        count = self.vector.count
        zero = jnp.zeros(count)
        return Episodes(self.vector.reset(key, lane), self.blank_memory(count), zero, zero)

    def step(
        self, episodes: Episodes, act: Act, keys: jax.Array, lane: jax.Array
    ) -> tuple[Episodes, Transition]:
        """`keys` is a pair. An episode's score stays readable until the step after its last."""
        position, *carried = sharding.constrain(episodes, sharding.DATA)
        blank = [self.blank_memory(self.vector.count), jnp.zeros(()), jnp.zeros(())]
        memory, score, length = jax.tree.map(
            lambda old, new: where(~position.first, old, new), carried, blank
        )
        memory, action = act(memory, position.observation, keys[0])
        onward, result = self.vector.step(keys[1], lane, position, self.actions.from_agent(action))
        step = Transition(position.observation, action, *result, position.first)
        return Episodes(onward, memory, score + result.reward, length + 1), step

    def rollout(
        self, episodes: Episodes, act: Act, key: jax.Array, lane: jax.Array, length: int
    ) -> tuple[Episodes, Rollout, dict[str, tuple[jax.Array, jax.Array]]]:
        """Also gives the total and the number of the finished episodes' returns and lengths, and
        of the environment's metrics.
        """

        def one(episodes: Episodes, keys: jax.Array) -> tuple[Episodes, Any]:
            label, own = self.label(episodes.position.state), self._logged(episodes.position)
            episodes, step = self.step(episodes, act, keys, lane)
            so_far = {"return": episodes.score, "length": episodes.length}
            return episodes, (step, label, own, so_far)

        keys = jax.random.split(key, (length, 2))
        after, (steps, label, own, so_far) = jax.lax.scan(one, episodes, keys)
        finished = steps.last.sum(dtype=jnp.float32)
        totals = {k: (jnp.where(steps.last, v, 0).sum(), finished) for k, v in so_far.items()}
        totals |= {k: (jnp.nansum(v), (~jnp.isnan(v)).sum(dtype=v.dtype)) for k, v in own.items()}
        return after, Rollout(steps, episodes.memory, label=label), totals

    def evaluate(self, act: Act, key: jax.Array, lane: jax.Array) -> dict[str, jax.Array]:
        """Each copy's first episode only: taking the first to end would favour short ones."""

        def one(carry: Any) -> Any:
            key, episodes, running, results = carry
            keys = jax.random.split(key, 3)
            episodes, step = self.step(episodes, act, keys[1:], lane)
            latest = jnp.stack([episodes.score, episodes.length, step.terminated])
            return keys[0], episodes, running & ~step.last, jnp.where(running, latest, results)

        key, first = jax.random.split(key)
        count = self.vector.count
        start = key, self.start(first, lane), jnp.ones(count, bool), jnp.zeros((3, count))
        score, length, terminated = jax.lax.while_loop(lambda c: c[2].any(), one, start)[3]
        return {
            "return": score.mean(),
            "return_std": score.std(),
            "length": length.mean(),
            "terminated": terminated.mean(),
        }

    def _logged(self, position: Position) -> dict[str, jax.Array]:
        if not isinstance(self.vector, DeviceVector):
            return {}
        found = jax.vmap(self.vector.env.metrics, axis_size=self.vector.count)(position.state[0])
        return {name: jnp.asarray(value, jnp.float32) for name, value in found.items()}
