"""The two ways of learning from a rollout: at once, or through replay."""

import abc
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import sharding
from jaxrl.control.agent import Clock, Rollout
from jaxrl.control.collection import Act, Collector
from jaxrl.control.curricula import CurriculumPart, Teaching
from jaxrl.control.experiment import ControlExperiment, Turn
from jaxrl.control.feeding import Feed
from jaxrl.control.repetition import Totals, counted, repeat
from jaxrl.control.setting import Arrays
from jaxrl.data import datasets, replay
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.host import HostVector
from jaxrl.errors import UserError
from jaxrl.run import memory
from jaxrl.run.experiment import Metrics, State
from jaxrl.run.parts import Count, Fraction, Natural, Slot

logger = logging.getLogger(__name__)

ReplayPart = Annotated[Any, Slot(replay.__name__, inputs=("copies",))]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Online(ControlExperiment):
    num_envs: Count = 1
    rollout_length: Count = 1
    curriculum: CurriculumPart | None = None

    progress: ClassVar[Mapping[str, str]] = {
        "return": "train/return",
        "steps/s": "time/steps_per_second",
    }
    to_fit: ClassVar[str] = "lower config.num_envs, config.rollout_length or config.seeds"

    @abc.abstractmethod
    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, turn: Turn
    ) -> tuple[Arrays, Totals]: ...

    @property
    def stride(self) -> int:
        return self.num_envs * self.rollout_length

    def check(self, steps: int) -> None:
        # By arithmetic first: the shapes of an absurd rollout cannot even be traced.
        mesh, frame = self._lanes.sharding.mesh, 2 * math.prod(self._spaces.observation.shape) + 8
        size = self._lanes.width * self.stride * frame / mesh.size
        memory.require(size, "A rollout", self.to_fit, mesh)
        super().check(steps)

    def advance(self, state: State, steps: int) -> tuple[State, Metrics]:
        if isinstance(vector := self._collector.vector, HostVector):
            saved, episodes = (
                [own["host"] for own in state.records["seeds"]],
                state.arrays["episodes"],
            )
            episodes = episodes._replace(position=vector.catch_up(saved, episodes.position))
            state = state._replace(arrays=state.arrays | {"episodes": episodes})
        return super().advance(state, steps)

    def _stride(self, arrays: Arrays, turn: Turn) -> tuple[Arrays, Totals]:
        key, acting, learning = jax.random.split(arrays["key"], 3)
        collector, arrays = self._assign(arrays, acting, turn.step)
        act = self._explore(arrays, turn.step)
        episodes, rollout, scores = collector.rollout(
            arrays["episodes"], act, acting, turn.lane, self.rollout_length
        )
        arrays, reviewed = self._review(arrays, rollout)
        arrays, totals = self._learn(arrays, rollout, learning, turn)
        return arrays | {"key": key, "episodes": episodes}, totals | reviewed | scores

    def _assign(self, arrays: Arrays, key: jax.Array, step: Any) -> tuple[Collector, Arrays]:
        if not self._teaching:
            return self._collector.at(step), arrays
        key = jax.random.fold_in(key, 2**32 - 1)
        progress, collector = self._teaching.propose(arrays["curriculum"], key, step)
        return collector, arrays | {"curriculum": progress}

    def _review(self, arrays: Arrays, rollout: Rollout) -> tuple[Arrays, Totals]:
        if not (self._teaching and self.curriculum):
            return arrays, {}
        curriculum, error = self._teaching.curriculum, jnp.zeros_like(rollout.steps.reward)
        if curriculum.needs_error:
            if not self._agent.value_error:
                raise UserError(
                    f"The curriculum {self.curriculum.name} goes by an agent's `value_error`, "
                    f"and {self.agent.name} has none. ppo and dqn do."
                )
            seen = self._normalisers.transitions(arrays["normalisers"], rollout.steps)
            error = self._agent.value_error(arrays["agent"], rollout._replace(steps=seen))
        progress = self._teaching.observe(arrays["curriculum"], rollout, error)
        return arrays | {"curriculum": progress}, counted(curriculum.metrics(progress.own))

    def _tally(self, seeds: Sequence[Any], totals: Totals) -> tuple[list[Any], Metrics]:
        vector = self._collector.vector
        hosts = vector.snapshot() if isinstance(vector, HostVector) else [None] * self.seeds
        ended = totals["return"][1] if totals else np.zeros(self.seeds)
        seeds = [
            own | {"episodes": own.get("episodes", 0) + int(more), "host": host}
            for own, more, host in zip(seeds, ended, hosts, strict=True)
        ]
        return seeds, {"train/episodes": np.array([own["episodes"] for own in seeds])}

    def _more_arrays(self, key: jax.Array, lane: jax.Array) -> Arrays:
        teaching, own = self._teaching, jax.random.fold_in(key, 2**32 - 2)
        more = {"curriculum": teaching.init(own)} if teaching else {}
        collector, more = self._assign(more, key, jnp.zeros(()))
        return more | {"episodes": collector.start(key, lane)}

    def _explore(self, arrays: Arrays, step: jax.Array) -> Act:
        return self._act(arrays, step, explore=True)

    def _blank_rollout(self) -> Transition:
        return self._blank(self.rollout_length, self.num_envs)

    @functools.cached_property
    def _collector(self) -> Collector:
        return self._collector_of(self._env, self.num_envs)

    @functools.cached_property
    def _teaching(self) -> Teaching | None:
        if self.curriculum is None:
            return None
        with jax.core.eval_context():
            return Teaching.of(self.curriculum, self._collector, self.env.name)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OnPolicy(Online):
    """The agent updates once on each rollout of `num_envs` by `rollout_length` steps."""

    num_envs: Count = 8
    rollout_length: Count = 128

    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, turn: Turn
    ) -> tuple[Arrays, Totals]:
        if self._agent.window is not None:
            raise UserError(f"{self.agent.name} learns from replay. Start from its own config.")
        old = arrays["normalisers"]
        new = self._normalisers.update(old, rollout.steps)
        # Observations stay as the agent saw them, so that its first ratios are exactly 1.
        seen = self._normalisers.transitions(old, rollout.steps)
        seen = seen._replace(reward=self._normalisers.reward(new, rollout.steps.reward))
        data, clock = Rollout(seen, rollout.memory), Clock(turn.step, turn.number)
        agent, metrics = self._agent.update(arrays["agent"], data, key, clock)
        return arrays | {"agent": agent, "normalisers": new}, counted(metrics)

    @property
    def _batch(self) -> int:
        return self.num_envs


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Replaying(Online):
    """Keeps its rollouts in replay."""

    replay: ReplayPart = replay.uniform
    batch_size: Count = 256
    updates: Count = 1
    warmup: Natural = 1000
    random_warmup: bool = True

    to_fit: ClassVar[str] = (
        "lower config.batch_size, config.replay.capacity, config.num_envs or config.seeds"
    )

    def check(self, steps: int) -> None:
        super().check(steps)
        if 0 < steps < self.warmup:
            logger.warning("config.steps ends within config.warmup, so nothing will be learned.")

    def _stride(self, arrays: Arrays, turn: Turn) -> tuple[Arrays, Totals]:
        arrays, totals = super()._stride(arrays, turn)
        return arrays, totals | counted(self._replay.metrics(arrays["replay"]))

    def _more_arrays(self, key: jax.Array, lane: jax.Array) -> Arrays:
        return super()._more_arrays(key, lane) | {
            "replay": self._replay.init(self._blank_rollout())
        }

    def _explore(self, arrays: Arrays, step: jax.Array) -> Act:
        trained = super()._explore(arrays, step)

        def act(memory: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
            return jax.lax.cond(
                step < float(self.warmup),
                lambda: (memory, self._spaces.action.sample(key, self.num_envs)),
                lambda: trained(memory, observation, key),
            )

        return act if self.random_warmup else trained

    def _keep(self, arrays: Arrays, rollout: Rollout, key: jax.Array) -> Arrays:
        # Each device keeps all of replay, so that sampling crosses no link.
        steps, key = sharding.constrain(rollout.steps), jax.random.fold_in(key, 2**32 - 1)
        return arrays | {
            "normalisers": self._normalisers.update(arrays["normalisers"], rollout.steps),
            "replay": self._replay.add(arrays["replay"], steps, key),
        }

    def _once_warm(self, count: int, turn: Turn) -> jax.Array:
        return jnp.where(turn.step + self.stride >= float(self.warmup), count, 0)

    def _draw(self, replay: Any, buffer: Any, key: jax.Array, batch: int, step: Any) -> Sequences:
        """For the agent."""
        sample = replay.sample(buffer, key, batch, self._window(), step)
        discount = self._agent.return_discount
        return sample if discount is None else replay.with_returns(buffer, sample, discount)

    def _rehearse(
        self,
        arrays: Arrays,
        source: tuple[str, Any],
        others: tuple[int, Callable[[jax.Array], Sequences]],
        key: jax.Array,
        clock: Clock,
        count: Any,
    ) -> tuple[Arrays, Totals]:
        """`count` updates from `source`, a buffer's name and its replay.

        `others` is how much of each batch comes from elsewhere, and gives that for each update.
        """
        (name, replay), own = source, self.batch_size - others[0]

        def update(carry: Any, index: jax.Array) -> tuple[Any, Totals]:
            agent, buffer = carry[0], arrays[name]._replace(priorities=carry[1])
            drawing, updating = jax.random.split(jax.random.fold_in(key, index))
            pieces = [self._draw(replay, buffer, drawing, own, clock.step)] if own else []
            pieces += [others[1](index)] if others[0] else []
            sample = jax.tree.map(lambda *each: jnp.concatenate(each), *pieces)
            sample = sharding.constrain(sample, sharding.DATA)
            sample = self._normalisers.sequences(arrays["normalisers"], sample)
            now = clock._replace(update=clock.update * self.updates + index)
            agent, metrics = self._agent.update(agent, sample, updating, now)
            if own and jax.tree.leaves(buffer.priorities):
                if "td_error" not in metrics:
                    raise UserError(
                        f"For prioritised replay, {self.agent.name} must log `td_error`."
                    )
                buffer = replay.observe(buffer, sample.start[:own], metrics["td_error"][:own])
            return (agent, buffer.priorities), counted(metrics)

        (agent, priorities), totals = repeat(
            count, update, (arrays["agent"], arrays[name].priorities)
        )
        return arrays | {"agent": agent, name: arrays[name]._replace(priorities=priorities)}, totals

    @property
    def _batch(self) -> int:
        return self.batch_size

    @functools.cached_property
    def _replay(self) -> Any:
        return self.replay(self.num_envs)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OffPolicy(Replaying):
    """After each rollout, the agent makes `updates` updates on new samples from replay."""

    dataset: datasets.DatasetPart | None = None
    dataset_share: Fraction = 0.5
    stream: bool | None = None

    def _more_arrays(self, key: jax.Array, lane: jax.Array) -> Arrays:
        self._window()
        return super()._more_arrays(key, lane)

    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, turn: Turn
    ) -> tuple[Arrays, Totals]:
        stored = self._feed.batch if self._feed else 0, turn.stored
        clock, count = Clock(turn.step, turn.number), self._once_warm(self.updates, turn)
        kept = self._keep(arrays, rollout, key)
        return self._rehearse(kept, ("replay", self._replay), stored, key, clock, count)

    @functools.cached_property
    def _feed(self) -> Feed | None:
        if not (self.dataset and self.dataset_share):
            return None
        batch = max(round(self.dataset_share * self.batch_size), 1)
        return self._feed_of(self.dataset, self.updates, batch, self.stream)
