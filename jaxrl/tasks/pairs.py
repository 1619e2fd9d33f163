"""Preferences: a problem's columns `chosen` and `rejected`, and ways to make them."""

import dataclasses
import logging
import random
from collections.abc import Sequence
from typing import Annotated, Any

from jaxrl.errors import UserError
from jaxrl.run.parts import Part, Slot
from jaxrl.tasks.problems import Listed, Problem, Task, Wrapped

logger = logging.getLogger(__name__)

__all__ = ["spoilt"]

Pairing = Annotated[Part, Slot(__name__, inputs=("task",))]
SIDES = ("chosen", "rejected")


def pair_of(problem: Problem) -> list[str]:
    texts: list[Any] = [problem.columns.get(side) for side in SIDES]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(
            f"{problem.source or 'A problem'}: preferences need the texts `chosen` and `rejected`, "
            f"and the columns are {['prompt', *problem.columns]}. Rename yours to match. "
            "Only from a demonstration can config.pairs=spoilt make a pair."
        )
    return texts


def spoilt(task: Task) -> Task:
    """Gives a problem that has no pair one: its demonstration, over a spoilt copy.

    The copy is cut short, lacks a word, has two swapped, or is another problem's.
    """
    rows = task.train if isinstance(task, Listed) else ()
    if bare := [row for row in rows if row.demonstration and not set(SIDES) & set(row.columns)]:
        logger.warning(
            "Making up pairs for %d problems with no `chosen` and `rejected`. %s has %s.",
            *(len(bare), bare[0].source, ["prompt", *bare[0].columns]),
        )
    return _Spoilt(task)


class _Spoilt(Wrapped):
    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        state, problems = self.inner.propose(state, count, seed)
        return state, _paired(problems, f"{seed} {state}")

    def held_out(self, count: int) -> list[Problem]:
        return _paired(self.inner.held_out(count), "held out")

    def longest(self, count: int) -> list[Problem]:
        return _paired(self.inner.longest(count), "longest")


def _paired(problems: Sequence[Problem], seed: str) -> list[Problem]:
    rng, others = random.Random(seed), [problem.demonstration or "" for problem in problems]

    def pair(problem: Problem) -> Problem:
        if set(SIDES) & set(problem.columns) or not (chosen := problem.demonstration):
            return problem
        words = chosen.split(" ")
        at = rng.randrange(len(words))
        before, after = words[:at], words[at + 1 :]
        edits = before, before + after, [*before, *after[:1], words[at], *after[1:]]
        copies = [*map(" ".join, edits), rng.choice(others)]
        wrong = [
            c for c in copies if c and c != chosen and not (problem.verify and problem.verify(c))
        ]
        pair = dict(zip(SIDES, (chosen, rng.choice(wrong or [""])), strict=True))
        return dataclasses.replace(problem, columns={**problem.columns, **pair})

    return [pair(problem) for problem in problems]
