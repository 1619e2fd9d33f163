"""The contract between an algorithm and the driver."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.errors import UserError

# Numbers, or `[seeds]` NumPy arrays of them, go to `metrics.jsonl`. A list of JSON objects under
# the key `name` goes to `name.jsonl`, and a dict of arrays, or `[seeds]` such, to `name/STEP.npz`.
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
    """A compiled part of a run, at the largest shapes that its config allows.

    Attributes:
      fn: a jitted function.
      arguments: that it can be traced with.
      mesh: that it runs on.
      memory: the abstract arrays on the devices while it runs, by kind. The rest is activations.
      idle: those of them that it does not touch.
      remedy: what to change if it needs too much memory.
    """

    fn: Any
    arguments: tuple[Any, ...]
    mesh: Any
    memory: Mapping[str, Any]
    idle: Any
    remedy: str


class Keys(NamedTuple):
    init: jax.Array
    evaluate: jax.Array  # the same at every evaluation, so that two differ by the weights alone


def keys(seed: int, seeds: int = 1) -> Keys:
    """Single keys, or `[seeds]` of them that equal those of runs from `seed` on."""
    each = [jax.random.split(jax.random.key(seed + index)) for index in range(seeds)]
    return Keys(*(each[0] if seeds == 1 else jnp.stack(each, axis=1)))


class Experiment(abc.ABC):
    """What `config.experiment` builds from the config's options, allocating nothing."""

    progress: ClassVar[Mapping[str, str]] = {}  # the progress bar's labels, and their metrics
    free_to_change: ClassVar[tuple[str, ...]] = ()  # options that may differ when a run resumes
    to_fit: ClassVar[str] = "make the run smaller"  # if it runs out of memory
    seeds: int = 1
    log_every: int = 1

    @functools.cached_property
    def devices(self) -> Sequence[Any]:
        """What it runs on. A plan sets this first."""
        return jax.devices()

    @property
    def stride(self) -> int:
        """How many of the config's `steps` one call of `step` makes."""
        return 1

    @abc.abstractmethod
    def init(self, key: jax.Array) -> State: ...

    @abc.abstractmethod
    def abstract_arrays(self) -> dict[str, Any]:
        """The shapes and types of one seed's `State.arrays`."""

    def abstract_model(self) -> dict[str, Any]:
        """The part of them that is read after training."""
        return self.abstract_arrays()

    @abc.abstractmethod
    def step(self, state: State) -> tuple[State, Metrics]:
        """May consume the buffers of `state`, but otherwise leaves it as it was."""

    def advance(self, state: State, steps: int) -> tuple[State, Metrics]:
        """Several strides at once, which an experiment with a longer `log_every` must offer."""
        assert steps == self.stride
        return self.step(state)

    @abc.abstractmethod
    def evaluate(self, state: State, key: jax.Array) -> Metrics: ...

    def check(self, steps: int) -> None:  # noqa: B027 (a small experiment has nothing to check)
        """Refuses a run that cannot fit in memory, and warns of one too short to be of use."""

    def split(self, state: State) -> Iterable[State]:
        """Each seed's own state, which is what gets saved."""
        return [state]

    def trim(self, seed: int, state: State) -> State:
        """What this host needs of the state of its `seed`th seed, as it is read for `join`."""
        return state

    def join(self, states: Sequence[State]) -> State:
        """Undoes `split`. Arrays that have no sharding come from the host."""
        [state] = states
        return state

    def export(self, state: State, folder: Path) -> None:
        """Every host calls it, and the leader writes."""
        raise UserError("This run has no model to export.")

    def policy(self, state: State) -> Callable[..., Any]:
        raise UserError("Only control runs have a policy. Export this one, and load that.")

    def film(self, state: State, key: jax.Array, path: Path) -> None:
        raise UserError("Only control runs have videos. This one's samples are in samples.jsonl.")

    def weights(self, state: State) -> dict[str, Any]:
        raise UserError("Only a control run can start another.")

    def record(self, state: State, key: jax.Array, episodes: int, path: Path) -> None:
        raise UserError("Only control runs have episodes to collect.")

    def fingerprint(self, *, weights_only: bool = False) -> dict[str, str]:
        """Hashes of what the run reads but does not save: frozen weights, and data."""
        return {}

    def programs(self) -> dict[str, Program]:
        return {}

    def close(self) -> None:  # noqa: B027 (many experiments hold nothing)
        """Ends any processes and environments."""
