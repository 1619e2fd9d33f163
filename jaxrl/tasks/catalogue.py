"""The slot `config.task`, and the tasks that it knows by name."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.data import tables
from jaxrl.run.parts import Count, NonNegative, Part, Slot, part
from jaxrl.tasks import tools as tools_module
from jaxrl.tasks.formulas import satisfiability
from jaxrl.tasks.games import guessing
from jaxrl.tasks.interaction import WithTools
from jaxrl.tasks.maps import routes
from jaxrl.tasks.mixtures import Mixture
from jaxrl.tasks.problems import Task
from jaxrl.tasks.public import gsm8k, reasoning_gym
from jaxrl.tasks.rows import as_task, from_file
from jaxrl.tasks.sums import arithmetic

__all__ = [
    "arithmetic",
    "from_file",
    "gsm8k",
    "guessing",
    "mixture",
    "reasoning_gym",
    "routes",
    "satisfiability",
    "with_tools",
]


def _named(text: str) -> ConfigDict | None:
    family, _, name = text.partition(":")
    if family.replace("-", "_") == "reasoning_gym" and name:
        return part(reasoning_gym, name=name)
    return part(from_file, path=text) if tables.suffix(text) or os.sep in text else None


def _mixed(tasks: list[Any]) -> ConfigDict:
    return part(mixture, tasks=tasks)


TaskPart = Annotated[Part, Slot(__name__, natural=_named, combine=_mixed)]
ToolPart = Annotated[Part, Slot(tools_module.__name__, fed=True)]


def mixture(tasks: Sequence[TaskPart], *, weights: Sequence[NonNegative] | None = None) -> Task:
    """Draws from several tasks by weight, equally by default. Each has its own held-out metrics."""
    return Mixture(tasks, weights)


def with_tools(*, task: TaskPart, tools: Sequence[ToolPart], max_turns: Count = 4) -> Task:
    """Lets the model call `tools`. Its first message without a call is its answer."""
    return WithTools(as_task(task, task.name), tools, max_turns)
