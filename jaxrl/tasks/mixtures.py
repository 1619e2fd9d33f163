"""Several tasks as one."""

import dataclasses
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError
from jaxrl.run.parts import Part, unique_names
from jaxrl.tasks.problems import Problem, Task
from jaxrl.tasks.rows import as_task

_MAX_REDRAWS = 1000


class Mixture(Task):
    """Draws each problem's task by weight. Its state is a count, and each task's own state."""

    def __init__(self, parts: Sequence[Part], weights: Sequence[float] | None) -> None:
        weights = [1.0] * len(parts) if weights is None else weights
        if len(weights) != len(parts) or not sum(weights):
            raise UserError(
                f"A mixture of {len(parts)} tasks needs as many weights, not all zero: {weights}."
            )
        names = unique_names([_label(part) for part in parts])
        self.tasks = {name: as_task(part, name) for name, part in zip(names, parts, strict=True)}
        self._weights = [weight / sum(weights) for weight in weights]

    def propose(
        self, state: Any, count: int, seed: int, only: str = ""
    ) -> tuple[Any, list[Problem]]:
        """`only` names the one task to draw from."""
        start, states = state or (0, {})
        states, problems = dict(states), []
        for index in range(start, start + count):
            [name] = random.Random(f"{seed} {index}").choices(list(self.tasks), self._weights)
            name = only or name
            # Tasks may overlap, so one's training problem may be held out by another.
            for _ in range(_MAX_REDRAWS):
                states[name], [problem] = self.tasks[name].propose(states.get(name), 1, seed)
                if not self.holds_out(problem):
                    break
            else:
                raise UserError(f"The other tasks of the mixture hold out all of {name}.")
            problems.append(dataclasses.replace(problem, task=name))
        return (start + count, states), problems

    def observe(self, state: Any, problems: Sequence[Problem], rewards: Sequence[float]) -> Any:
        count, states = state[0], dict(state[1])
        for name, task in self.tasks.items():
            if own := [index for index, problem in enumerate(problems) if problem.task == name]:
                # As it proposed them, so that it knows their keys.
                heard = [dataclasses.replace(problems[i], task="") for i in own]
                states[name] = task.observe(states.get(name), heard, [rewards[i] for i in own])
        return count, states

    def metrics(self, state: Any) -> dict[str, float]:
        return {
            f"{key}/{name}": value
            for name, own in state[1].items()
            for key, value in self.tasks[name].metrics(own).items()
        }

    def held_out(self, count: int) -> list[Problem]:
        shares = zip(self.tasks.items(), self._weights, strict=True)
        return [
            dataclasses.replace(problem, task=name)
            for (name, task), weight in shares
            for problem in task.held_out(max(math.floor(count * weight), 1))
        ]

    def holds_out(self, problem: Problem) -> bool:
        return any(task.holds_out(problem) for task in self.tasks.values())

    def fingerprint(self) -> str:
        return " ".join(task.fingerprint() for task in self.tasks.values())

    def longest(self, count: int) -> list[Problem]:
        return [problem for task in self.tasks.values() for problem in task.longest(count)]


def _label(part: Part) -> str:
    named = part.options.get("path") or part.options.get("name")
    return Path(named).name.partition(".")[0] if isinstance(named, str) else part.name
