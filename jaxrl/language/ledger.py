"""What a context works with, and what it reports back."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.language.batch import Batch
from jaxrl.language.batch_scoring import BatchScorer
from jaxrl.language.encoder import Encoder
from jaxrl.language.frozen import FrozenModel
from jaxrl.language.keeping import Recent
from jaxrl.language.sampler import Sampler
from jaxrl.run import records
from jaxrl.run.parts import Part
from jaxrl.tasks.problems import Task
from jaxrl.tasks.scoring import Failures, Scorer


@dataclasses.dataclass(frozen=True)
class Equipment:
    """The parts of an experiment that last from step to step."""

    encoder: Encoder
    sampler: Sampler
    rewards: Mapping[Scorer | BatchScorer, float]  # and their weights
    group_size: int
    temperature: float
    waiting: tuple[float, int]  # for a reply: the most seconds, and the decode steps before that
    frozen: Mapping[Part, FrozenModel] = dataclasses.field(default_factory=dict)
    recent: Recent = dataclasses.field(default_factory=Recent)
    unscored: Failures = dataclasses.field(default_factory=Failures)

    @property
    def scorers(self) -> list[Scorer]:
        """The rewards that take one sample at a time."""
        return [one for one in self.rewards if isinstance(one, Scorer)]


@dataclasses.dataclass
class Ledger:
    """What a step has done so far, for the experiment to read afterwards."""

    task: Task | None = None  # none in evaluation, whose results the task must not hear
    task_state: Any = None
    task_seed: int = 0
    rewarded: list[Batch] = dataclasses.field(default_factory=list)
    logged: dict[str, float] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    proposals: int = 0
    begun: int = 0
    drawn: int = 0  # sequences, counted again if they are carried over
    tokens: int = 0

    def keep(self, task_state: Any) -> None:
        self.task_state = records.as_saved(task_state, "The task's state")

    def count(self, name: str, more: float) -> None:
        self.logged[name] = self.logged.get(name, 0) + more

    def move(self, seconds: float, source: str, phase: str) -> None:
        if seconds:
            self.seconds[source] -= seconds
            self.seconds[phase] = self.seconds.get(phase, 0) + seconds

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Leaves out the time of any phase within it."""
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        own = time.perf_counter() - sum(self.seconds.values()) - start
        self.seconds[phase] = self.seconds.get(phase, 0) + own
