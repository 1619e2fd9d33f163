"""The contract between an algorithm and the driver."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import jax

# Numbers go to `metrics.jsonl`. A list of JSON objects under the key `name` goes to `name.jsonl`,
# and a dict of arrays to `name/STEP.npz`.
Metrics = dict[str, Any]


class State(NamedTuple):
    """Everything that changes during a run.

    Attributes:
      arrays: a named pytree whose shapes and types never change.
      records: host data of any size: JSON values, tuples and NumPy arrays.
    """

    arrays: dict[str, Any]
    records: dict[str, Any]


class Program(NamedTuple):
    """A jitted function, and abstract arguments that it can be traced with."""

    fn: Any
    arguments: tuple[Any, ...]


class Keys(NamedTuple):
    init: jax.Array
    evaluate: jax.Array  # the same at every evaluation, so that two differ by the weights alone


def keys(seed: int) -> Keys:
    return Keys(*jax.random.split(jax.random.key(seed)))


class Experiment(Protocol):
    """What `config.experiment` builds from the config's options, allocating nothing."""

    progress: ClassVar[Mapping[str, str]]  # the progress bar's labels, and their metrics
    free_to_change: ClassVar[tuple[str, ...]]  # options that may differ when a run resumes

    def init(self, key: jax.Array) -> State: ...

    def abstract_arrays(self) -> dict[str, Any]:
        """The shapes and types of `State.arrays`."""

    def step(self, state: State) -> tuple[State, Metrics]:
        """May consume the buffers of `state`, but otherwise leaves it as it was."""

    def evaluate(self, state: State, key: jax.Array) -> Metrics: ...

    def export(self, state: State, folder: Path) -> None: ...

    def fingerprint(self, *, weights_only: bool = False) -> dict[str, str]:
        """Hashes of what the run reads but does not save: frozen weights, and data."""

    def programs(self) -> dict[str, Program]: ...

    def close(self) -> None: ...
