"""Problems, and the sources that propose them."""

import abc
import dataclasses
import functools
import hashlib
import heapq
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.errors import UserError

Prompt = str | Sequence[Mapping[str, Any]]
_MAX_MISSES = 2000  # draws in a row, before deciding that a generator has nothing more to give
_GUARDED = 512  # a generator's first held-out problems, which other tasks of a mixture must avoid
_EXPRESSION = re.compile(r"\b\d+(?: (?:[-+*x\u00d7]|plus|times|and) \d+)+\b")


class TextEnvironment(abc.ABC):
    """One episode's world. Any class with `reset` and `step` will do, and it may also have:

    Attributes:
      tools: functions, or its own methods, that the model may call between steps.
      columns: passed to rewards by name, as they are after `reset`.
      levels: how many seeds training draws from. Without it, problems hardly ever repeat.
      solved: whether the episode counts as a success. Without it, any return above 0 does.
      demonstrate: a method that gives the next message for supervised training to imitate.
    """

    @abc.abstractmethod
    def reset(self, seed: int) -> Prompt:
        """The first messages. All its chance must come from `seed`."""

    @abc.abstractmethod
    def step(self, message: str) -> tuple[Prompt | None, float, bool]:
        """The reply to the model's message, a reward, and whether the episode is over."""


@dataclasses.dataclass(frozen=True)
class Problem:
    """One prompt, with what is needed to judge and to teach its answer.

    Attributes:
      prompt: text, or chat messages.
      columns: passed to rewards by name; `answer` is the usual one.
      verify: whether a completion is right. Without it, `check_answer` compares with `answer`.
      demonstration: the completion that supervised training imitates.
      source: where it came from, for messages.
      task: its task's name within a mixture, which has its own metrics.
      environment: makes one that has been reset to this prompt, for each episode.
      tools: functions that the model may call.
      max_turns: the most messages that the model may write.
      origin: set by a run, so that it can propose the problem again when it resumes.
    """

    prompt: Prompt
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    verify: Callable[[str], bool] | None = None
    demonstration: str | None = None
    source: str = ""
    task: str = ""
    environment: Callable[[], TextEnvironment] | None = None
    tools: Sequence[Callable[..., Any]] = ()
    max_turns: int | None = None
    origin: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def has_turns(self) -> bool:
        return bool(self.environment or self.tools)

    @functools.cached_property
    def key(self) -> int:
        """A 63-bit hash by which to know it again: of its task, source, prompt and columns.

        The `solution` is left out, since a problem may come with any of several.
        """
        columns = {name: value for name, value in self.columns.items() if name != "solution"}
        text = repr((self.task, self.source, self.prompt, columns)).encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


class Task(abc.ABC):
    """Proposes training problems and hears their results. A curriculum is a `Task`.

    A task's `state` starts as None and is saved with the run, so it holds plain data and arrays.
    """

    @abc.abstractmethod
    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        """The next `count` training problems. `seed` is the same throughout a run."""

    @abc.abstractmethod
    def held_out(self, count: int) -> list[Problem]:
        """Up to `count` problems that are never proposed, the same for every seed."""

    def observe(self, state: Any, problems: Sequence[Problem], rewards: Sequence[float]) -> Any:
        """Hears the first reward of each training sample, NaN if it went unscored."""
        return state

    def metrics(self, state: Any) -> dict[str, float]:
        """Logged after each step, under `train/`."""
        return {}

    def holds_out(self, problem: Problem) -> bool:
        """Whether `problem` is among the held-out ones, so that a mixture never trains on it."""
        return False

    def fingerprint(self) -> str:
        """Changes if the data does, which stops a run from resuming on other data."""
        return ""

    def longest(self, count: int) -> list[Problem]:
        """The problems likeliest to exceed a length limit, to be checked before training."""
        return []


@dataclasses.dataclass(frozen=True, eq=False)
class Wrapped(Task):
    """Does as `inner` does, except where a subclass differs."""

    inner: Task

    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        return self.inner.propose(state, count, seed)

    def held_out(self, count: int) -> list[Problem]:
        return self.inner.held_out(count)

    def observe(self, state: Any, problems: Sequence[Problem], rewards: Sequence[float]) -> Any:
        return self.inner.observe(state, problems, rewards)

    def metrics(self, state: Any) -> dict[str, float]:
        return self.inner.metrics(state)

    def holds_out(self, problem: Problem) -> bool:
        return self.inner.holds_out(problem)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def longest(self, count: int) -> list[Problem]:
        return self.inner.longest(count)


def as_text(prompt: Prompt) -> str:
    """Without the roles of any messages."""
    return prompt if isinstance(prompt, str) else "\n".join(str(m.get("content")) for m in prompt)


def identity(prompt: Prompt) -> int:
    """A hash that ignores case, spacing and the order of operands, as in `3 + 5` and `5 + 3`."""
    text = " ".join(re.findall(r"\w+|\S", as_text(prompt).casefold()))
    words = _EXPRESSION.sub(lambda found: " ".join(sorted(found[0].split())), text)
    return int.from_bytes(hashlib.blake2b(words.encode(errors="replace"), digest_size=8).digest())


@dataclasses.dataclass(frozen=True, eq=False)
class Listed(Task):
    """Goes through fixed problems in a new order each epoch. Its state counts those proposed."""

    train: Sequence[Problem]
    test: Sequence[Problem]

    @classmethod
    def split(cls, problems: Sequence[Problem], fraction: float, name: str) -> "Listed":
        """Holds out the problems with the lowest hashes, whatever their order in the file."""
        hashes = [identity(problem.prompt) for problem in problems]
        distinct = sorted(set(hashes))
        if fraction == 1:  # for evaluation alone
            return cls([], problems)
        if fraction and len(distinct) < 2:
            raise UserError(
                f"{name} has only one distinct prompt, so none can be held out. "
                "Add more, or set the task's `held_out` to 0."
            )
        count = fraction and min(max(round(fraction * len(distinct)), 1), len(distinct) - 1)
        held = set(distinct[: int(count)])
        test = sorted((h, index) for index, h in enumerate(hashes) if h in held)
        train = [problem for problem, h in zip(problems, hashes, strict=True) if h not in held]
        return cls(train, [problems[index] for _, index in test])

    def propose(self, state: int | None, count: int, seed: int) -> tuple[int, list[Problem]]:
        start, size = state or 0, len(self.train)
        if not size:
            raise UserError("Every problem of the task is held out. Lower its `held_out`.")
        places = (divmod(cursor, size) for cursor in range(start, start + count))
        return start + count, [self.train[_order(size, seed, epoch)[i]] for epoch, i in places]

    def held_out(self, count: int) -> list[Problem]:
        return list(self.test[:count])

    def holds_out(self, problem: Problem) -> bool:
        return identity(problem.prompt) in self._held

    @functools.cached_property
    def _held(self) -> set[int]:
        return {identity(problem.prompt) for problem in self.test}

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for problem in [*self.train, *self.test]:
            content = (problem.prompt, sorted(problem.columns.items()), problem.demonstration)
            digest.update(repr(content).encode())
        return digest.hexdigest()

    def longest(self, count: int) -> list[Problem]:
        """By their prompts, and then by their replies."""

        def prompt(problem: Problem) -> int:
            return len(str(problem.prompt).encode(errors="replace"))  # nearer to tokens

        def reply(problem: Problem) -> int:
            texts = problem.demonstration, *map(problem.columns.get, ("chosen", "rejected"))
            return max(len(str(text or "").encode(errors="replace")) for text in texts)

        every = [*self.train, *self.test]
        found = (one for size in (prompt, reply) for one in heapq.nlargest(count, every, key=size))
        return list({id(problem): problem for problem in found}.values())


@functools.lru_cache(maxsize=16)
def _order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


@dataclasses.dataclass(frozen=True, eq=False)
class Generated(Task):
    """Draws problems from `make`. A prompt's hash decides if it is held out, so none is in both."""

    make: Callable[[random.Random], Problem]
    fraction: float

    def propose(self, state: int | None, count: int, seed: int) -> tuple[int, list[Problem]]:
        start = state or 0
        return start + count, [self._training(seed, index) for index in range(start, start + count)]

    def held_out(self, count: int) -> list[Problem]:
        rng, misses = random.Random("held out"), 0
        found: dict[str, Problem] = {}
        while self.fraction and len(found) < count and misses < _MAX_MISSES:
            problem = self.make(rng)
            is_new = self._is_held(problem) and str(problem.prompt) not in found
            misses = 0 if is_new else misses + 1
            if is_new:
                found[str(problem.prompt)] = problem
        return list(found.values())

    def _training(self, seed: int, index: int) -> Problem:
        rng = random.Random(f"{seed} {index}")
        for _ in range(_MAX_MISSES):
            if not self._is_held(problem := self.make(rng)):
                return problem
        raise UserError("The task has no problem that is not held out. Lower its `held_out`.")

    def holds_out(self, problem: Problem) -> bool:
        if not self._is_held(problem):
            return False
        # By its hash alone, a share of every other task's problems would count as ours.
        return problem.source == self._source or identity(problem.prompt) in self._first_held

    @functools.cached_property
    def _first_held(self) -> set[int]:
        return {identity(problem.prompt) for problem in self.held_out(_GUARDED)}

    @functools.cached_property
    def _source(self) -> str:
        return self.make(random.Random(0)).source

    def _is_held(self, problem: Problem) -> bool:
        return identity(problem.prompt) < self.fraction * 2**64
