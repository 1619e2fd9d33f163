"""Learning from an environment's expert, who plays afresh for every update."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.control.agent import Agent, Clock
from jaxrl.control.experiment import ControlExperiment, Turn
from jaxrl.control.repetition import Totals, counted
from jaxrl.control.setting import Arrays
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.environment import Environment
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run.parts import Count


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Imitation(ControlExperiment):
    """Each step is one update on `num_envs` by `rollout_length` steps, from new episodes' starts.

    Episodes are played afresh, so training metrics are taken before it has learned from them.
    """

    num_envs: Count = 64
    rollout_length: Count = 32
    log_every: Count = 1000

    progress: ClassVar[Mapping[str, str]] = {"steps/s": "time/steps_per_second"}
    to_fit: ClassVar[str] = "lower config.num_envs, config.rollout_length or config.seeds"

    def _stride(self, arrays: Arrays, turn: Turn) -> tuple[Arrays, Totals]:
        key, playing, updating = jax.random.split(arrays["key"], 3)
        steps, label = self._demonstrate(playing, turn.lane)
        normalisers = self._normalisers.update(arrays["normalisers"], steps)
        raw = sharding.constrain(self._windows(steps, label), sharding.DATA)
        sample, clock = self._normalisers.sequences(normalisers, raw), Clock(turn.step, turn.number)
        agent, metrics = self._agent.update(arrays["agent"], sample, updating, clock)
        return arrays | {"key": key, "agent": agent, "normalisers": normalisers}, counted(metrics)

    def example(self, arrays: Arrays, key: jax.Array) -> tuple[Agent, Sequences]:
        """The agent, and a new sample as it would get one. `arrays` are one seed's."""
        sample = self._windows(*self._demonstrate(key, jnp.zeros((), int)))
        return self._agent, self._normalisers.sequences(arrays["normalisers"], sample)

    def _demonstrate(self, key: jax.Array, lane: jax.Array) -> tuple[Transition, jax.Array]:
        """`[time, copy]` steps and labels."""
        env = self._env
        if not (isinstance(env, Environment) and (expert := env.expert)):
            raise UserError(
                f"Imitation needs an environment with an expert, and {self.env.name} has none. "
                "To learn from stored episodes, start from control/bc."
            )
        vector = DeviceVector(env, self.num_envs)

        def one(position: Any, key: jax.Array) -> Any:
            position, keys = sharding.constrain(position, sharding.DATA), jax.random.split(key)
            each = jax.random.split(keys[0], self.num_envs), position.state[0], env.params
            action, label = jax.vmap(expert, (0, 0, None))(*each)
            onward, result = vector.step(keys[1], lane, position, jnp.asarray(action))
            own = env.action_space.to_agent(action)
            return onward, (Transition(position.observation, own, *result, position.first), label)

        keys = jax.random.split(key, 1 + self.rollout_length)
        return jax.lax.scan(one, vector.reset(keys[0], lane), keys[1:])[1]

    def _windows(self, steps: Transition, label: jax.Array) -> Sequences:
        window = self._window()
        if self.rollout_length % window or self._agent.return_discount is not None:
            raise UserError(
                f"Under Imitation, {self.agent.name}'s window ({window}) must divide "
                "config.rollout_length, and it must need no returns to go."
            )
        steps, label = jax.tree.map(
            lambda x: x.swapaxes(0, 1).reshape(-1, window, *x.shape[2:]), (steps, label)
        )
        written, start = jnp.ones(label.shape, bool), jnp.arange(len(label))
        return Sequences.of(steps, written, jnp.ones(len(label)), start)._replace(label=label)

    def _blank_rollout(self) -> Transition:
        return self._blank(self.rollout_length, self.num_envs)

    @property
    def _batch(self) -> int:
        return self.num_envs
