"""Learning from stored episodes alone."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np

from jaxrl import sharding
from jaxrl.control.agent import Clock
from jaxrl.control.experiment import ControlExperiment, Turn
from jaxrl.control.feeding import Feed
from jaxrl.control.repetition import Totals, counted
from jaxrl.control.setting import Arrays
from jaxrl.data import datasets
from jaxrl.data.transitions import Transition
from jaxrl.run.checkpoints import by_name
from jaxrl.run.parts import Count


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Offline(ControlExperiment):
    """Each step is one update on a batch of the dataset. The environment is only for evaluation."""

    dataset: datasets.DatasetPart
    batch_size: Count = 256
    stream: bool | None = None
    log_every: Count = 1000

    progress: ClassVar[Mapping[str, str]] = {"steps/s": "time/steps_per_second"}
    to_fit: ClassVar[str] = "lower config.batch_size or config.seeds, or set config.stream=true"

    def _stride(self, arrays: Arrays, turn: Turn) -> tuple[Arrays, Totals]:
        key, updating = jax.random.split(arrays["key"])
        raw = sharding.constrain(turn.stored(0), sharding.DATA)
        sample = self._normalisers.sequences(arrays["normalisers"], raw)
        clock = Clock(turn.step, turn.number)
        agent, metrics = self._agent.update(arrays["agent"], sample, updating, clock)
        return arrays | {"key": key, "agent": agent}, counted(metrics)

    def _first_values(self) -> dict[str, np.ndarray]:
        """Normalisers are fitted to the whole dataset, unless `start` brings its own."""
        statistics: Any = self._normalisers.init(self._blank_rollout())
        update = jax.jit(self._normalisers.update)
        for rollout in self._feed.passes() if jax.tree.leaves(statistics) else ():
            statistics = update(statistics, rollout)
        return by_name({"normalisers": jax.device_get(statistics)}) | super()._first_values()

    def _blank_rollout(self) -> Transition:
        return self._blank(1, 1)

    @property
    def _batch(self) -> int:
        return self.batch_size

    @functools.cached_property
    def _feed(self) -> Feed:
        return self._feed_of(self.dataset, 1, self.batch_size, self.stream)
