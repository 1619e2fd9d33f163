"""Curricula: `(task, **options) -> Task`, which choose problems by how training has gone.

A sample counts as a success if the config's first reward is above 0.
"""

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Fraction, Part, Slot
from jaxrl.tasks.mixtures import Mixture
from jaxrl.tasks.problems import Problem, Task, Wrapped

__all__ = ["ladder", "prioritised", "retiring"]

Curriculum = Annotated[Part, Slot(__name__, inputs=("task",))]
_MAX_DRAWS = 100  # for one problem, after which the last is taken: all may have been mastered


def retiring(task: Task, *, threshold: Fraction = 0.9) -> Task:
    """Stops proposing a problem once its share of successes reaches `threshold`, as in ScaleRL."""
    return _Filtered(task, lambda own: float(own < threshold))


def prioritised(task: Task) -> Task:
    """Proposes a problem in proportion to its share of failures, as Kimi k1.5 does."""
    return _Filtered(task, lambda own: 1 - own)


def ladder(task: Task, *, threshold: Fraction = 0.5, window: Count = 512) -> Task:
    """Trains on the tasks of a list in turn, as SATURN does. The last gives the held-out problems.

    It moves on when more than `threshold` of the latest `window` samples have succeeded.
    """
    if not isinstance(task, Mixture):
        raise UserError(
            "The curriculum ladder needs config.task to be a list of tasks, easiest first, "
            "and must come before any other curriculum."
        )
    return _Ladder(task, threshold, window)


@dataclasses.dataclass(frozen=True, eq=False)
class _Filtered(Wrapped):
    """Keeps each of the inner task's problems with a `chance` given its share of successes."""

    chance: Callable[[float], float]

    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        counts = np.zeros((0, 2), np.int64)  # successes and samples, of each of the sorted `keys`
        state = state or {"inner": None, "drawn": 0, "keys": counts[:, 0], "counts": counts}
        inner, drawn, problems = state["inner"], state["drawn"], []
        for _ in range(count):
            for _ in range(_MAX_DRAWS):
                inner, [problem] = self.inner.propose(inner, 1, seed)
                drawn += 1
                lot = random.Random(f"filter {seed} {drawn}").random()
                if lot < self.chance(_rate(state, problem.key)):
                    break
            problems.append(problem)
        passed = 1 - count / max(drawn - state["drawn"], 1)
        return state | {"inner": inner, "drawn": drawn, "passed_over": passed}, problems

    def observe(self, state: Any, problems: Sequence[Problem], rewards: Sequence[float]) -> Any:
        scored = ~np.isnan(rewards)
        heard = np.array([problem.key for problem in problems], np.int64)[scored]
        keys, place = np.unique(np.r_[state["keys"], heard], return_inverse=True)
        new = np.c_[np.asarray(rewards)[scored] > 0, np.ones_like(heard)]
        counts = np.zeros((len(keys), 2), np.int64)
        np.add.at(counts, place, np.r_[state["counts"], new])
        inner = self.inner.observe(state["inner"], problems, rewards)
        return state | {"inner": inner, "keys": keys, "counts": counts}

    def metrics(self, state: Any) -> dict[str, float]:
        return self.inner.metrics(state["inner"]) | {"passed_over": state["passed_over"]}


def _rate(state: Any, key: int) -> float:
    at = np.searchsorted(state["keys"], key)
    is_known = at < len(state["keys"]) and state["keys"][at] == key
    return state["counts"][at, 0] / state["counts"][at, 1] if is_known else 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class _Ladder(Wrapped):
    inner: Mixture
    threshold: float
    window: int

    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        state = state or {"inner": None, "rung": 0, "latest": []}
        inner, problems = self.inner.propose(state["inner"], count, seed, self._name(state))
        return state | {"inner": inner}, problems

    def observe(self, state: Any, problems: Sequence[Problem], rewards: Sequence[float]) -> Any:
        heard = zip(problems, rewards, strict=True)
        own = [r > 0 for p, r in heard if p.task == self._name(state) and not math.isnan(r)]
        rung, latest = state["rung"], [*state["latest"], *own][-self.window :]
        has_passed = len(latest) == self.window and sum(latest) > self.threshold * self.window
        if has_passed and rung + 1 < len(self.inner.tasks):
            rung, latest = rung + 1, []
        inner = self.inner.observe(state["inner"], problems, rewards)
        return {"inner": inner, "rung": rung, "latest": latest}

    def held_out(self, count: int) -> list[Problem]:
        return list(self.inner.tasks.values())[-1].held_out(count)

    def metrics(self, state: Any) -> dict[str, float]:
        return self.inner.metrics(state["inner"]) | {"rung": state["rung"]}

    def _name(self, state: Any) -> str:
        return list(self.inner.tasks)[state["rung"]]
