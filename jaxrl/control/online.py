"""The two ways of learning from a rollout: at once, or through replay."""

import dataclasses
import functools
import logging
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.control.agent import Clock, Rollout
from jaxrl.control.collection import Act
from jaxrl.control.experiment import Arrays, ControlExperiment
from jaxrl.control.repetition import Totals, counted, repeat
from jaxrl.data import replay
from jaxrl.data.transitions import Transition
from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Natural, Slot

logger = logging.getLogger(__name__)

ReplayPart = Annotated[Any, Slot(replay.__name__, inputs=("copies",))]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OnPolicy(ControlExperiment):
    """The agent updates once on each rollout of `num_envs` by `rollout_length` steps."""

    num_envs: Count = 8
    rollout_length: Count = 128

    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, step: jax.Array, number: jax.Array
    ) -> tuple[Arrays, Totals]:
        if self._agent.window is not None:
            raise UserError(f"{self.agent.name} learns from replay. Start from its own config.")
        old = arrays["normalisers"]
        new = self._normalisers.update(old, rollout.steps)
        # Observations stay as the agent saw them, so that its first ratios are exactly 1.
        seen = self._normalisers.transitions(old, rollout.steps)
        seen = seen._replace(reward=self._normalisers.reward(new, rollout.steps.reward))
        data = Rollout(seen, rollout.memory)
        agent, metrics = self._agent.update(arrays["agent"], data, key, Clock(step, number))
        return arrays | {"agent": agent, "normalisers": new}, counted(metrics)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OffPolicy(ControlExperiment):
    """After each rollout, the agent makes `updates` updates on new samples from replay."""

    replay: ReplayPart = replay.uniform
    batch_size: Count = 256
    updates: Count = 1
    warmup: Natural = 1000

    to_fit: ClassVar[str] = (
        "lower config.batch_size, config.replay.capacity, config.num_envs or config.seeds"
    )

    def check(self, steps: int) -> None:
        super().check(steps)
        if 0 < steps < self.warmup:
            logger.warning("config.steps ends within config.warmup, so nothing will be learned.")

    def _more_arrays(self, rollout: Transition) -> Arrays:
        if self._agent.window is None:
            raise UserError(f"{self.agent.name} is on-policy. Start from its own config.")
        return {"replay": self._replay.init(rollout)}

    def _explore(self, arrays: Arrays, step: jax.Array) -> Act:
        trained = super()._explore(arrays, step)

        def act(memory: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
            return jax.lax.cond(
                step < float(self.warmup),
                lambda: (memory, self._spaces.action.sample(key, self.num_envs)),
                lambda: trained(memory, observation, key),
            )

        return act

    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, step: jax.Array, number: jax.Array
    ) -> tuple[Arrays, Totals]:
        statistics = self._normalisers.update(arrays["normalisers"], rollout.steps)
        # Each device keeps all of replay, so that sampling crosses no link.
        filled = self._replay.add(arrays["replay"], sharding.constrain(rollout.steps))

        def update(carry: Any, index: jax.Array) -> tuple[Any, Totals]:
            agent, buffer = carry[0], filled._replace(priorities=carry[1])
            drawing, updating = jax.random.split(jax.random.fold_in(key, index))
            sample = self._replay.sample(buffer, drawing, self.batch_size, self._agent.window, step)
            sample = sharding.constrain(sample, sharding.DATA)
            sample = sample._replace(steps=self._normalisers.transitions(statistics, sample.steps))
            clock = Clock(step, number * self.updates + index)
            agent, metrics = self._agent.update(agent, sample, updating, clock)
            if "td_error" not in metrics and jax.tree.leaves(buffer.priorities):
                raise UserError(f"For prioritised replay, {self.agent.name} must log `td_error`.")
            buffer = self._replay.observe(buffer, sample.start, metrics.get("td_error"))
            return (agent, buffer.priorities), counted(metrics)

        count = jnp.where(step + self.stride >= float(self.warmup), self.updates, 0)
        (agent, priorities), totals = repeat(count, update, (arrays["agent"], filled.priorities))
        buffer = filled._replace(priorities=priorities)
        return arrays | {"agent": agent, "replay": buffer, "normalisers": statistics}, totals

    @property
    def _batch(self) -> int:
        return self.batch_size

    @functools.cached_property
    def _replay(self) -> Any:
        return self.replay(self.num_envs)
