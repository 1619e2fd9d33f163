"""Batches from one step to the next: as plain data for a checkpoint, and what that leaves out."""

import collections
import copy
import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxrl.language.batch import Batch, objects
from jaxrl.run.records import as_saved
from jaxrl.tasks.problems import Problem, Task

_TAG = "<batch>"
_FIELDS = [field.name for field in dataclasses.fields(Problem) if field.compare]


class Proposal(NamedTuple):
    """One call of a task's `propose`. Problems may hold code, so they are saved as the call."""

    name: tuple[int, ...]
    state: Any
    problems: list[Problem]

    def marked(self, index: int) -> Problem:
        return dataclasses.replace(self.problems[index], origin=(self, index))


class Recent:
    """Holds for some `steps` what could be rebuilt from a checkpoint, but only at a cost."""

    def __init__(self, steps: int = 2) -> None:
        self._by_age: collections.deque[dict[Hashable, Any]] = collections.deque([{}], steps)

    def age(self) -> None:
        self._by_age.appendleft({})

    def put(self, key: Hashable, value: Any) -> None:
        self._by_age[0][key] = value

    def take(self, key: Hashable) -> Any:
        return next((held.pop(key) for held in self._by_age if key in held), None)


@dataclasses.dataclass(frozen=True)
class Keeper:
    task: Task
    seed: int
    recent: Recent

    def pack(self, value: Any, where: str) -> Any:
        """What a checkpoint would hold of plain data that may have batches in it."""
        return as_saved(self._packed(value), where)

    def unpack(self, value: Any) -> Any:
        """A copy, which a part may change in place."""
        if type(value) is dict and _TAG in value:
            return self._batch(*value[_TAG])
        return _within(self.unpack, value) if _is_nest(value) else copy.copy(value)

    def _packed(self, value: Any) -> Any:
        if not isinstance(value, Batch):
            return _within(self._packed, value) if _is_nest(value) else value
        problems: list[Any] = []
        proposals, places = {}, {}
        for problem in {id(problem): problem for problem in value.problem}.values():
            proposal, index = problem.origin or (None, 0)
            base = proposal.problems[index] if proposal else Problem("")
            if proposal:
                self.recent.put((self.seed, proposal.name), proposal)
                proposals[proposal.name] = proposal.state, len(proposal.problems)
            own = {name: getattr(problem, name) for name in _FIELDS}
            changes = {k: v for k, v in own.items() if v is not getattr(base, k)}
            places[id(problem)] = len(problems)
            problems.append((proposal and proposal.name, index, changes))
        columns = {k: v.tolist() if v.dtype == object else v for k, v in value.items()}
        columns["problem"] = np.array([places[id(one)] for one in value.problem], int)
        return {_TAG: (columns, problems, proposals)}

    def _batch(self, columns: Any, problems: Any, proposals: Any) -> Batch:
        made = {}
        for name, (state, count) in proposals.items():
            made[name] = self.recent.take((self.seed, name)) or Proposal(
                name, state, self.task.propose(copy.deepcopy(state), count, self.seed)[1]
            )
            self.recent.put((self.seed, name), made[name])
        rebuilt = [
            dataclasses.replace(made[name].marked(index) if name else Problem(""), **changes)
            for name, index, changes in problems
        ]
        own = {k: objects(v) if isinstance(v, list) else v.copy() for k, v in columns.items()}
        return Batch(own | {"problem": objects(rebuilt)[own["problem"]]})


def _is_nest(value: Any) -> bool:
    return type(value) in (dict, list, tuple)


def _within(fn: Any, nest: Any) -> Any:
    return {k: fn(v) for k, v in nest.items()} if type(nest) is dict else type(nest)(map(fn, nest))
