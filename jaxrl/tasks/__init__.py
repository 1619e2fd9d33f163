"""Text tasks and their rewards. Reward workers import this, so nothing here imports JAX."""

from jaxrl.tasks import curricula, pairs, rewards, tools
from jaxrl.tasks.answers import check_answer, extract_answer
from jaxrl.tasks.catalogue import (
    arithmetic,
    from_file,
    gsm8k,
    guessing,
    mixture,
    reasoning_gym,
    routes,
    satisfiability,
    with_tools,
)
from jaxrl.tasks.problems import Problem, Task, TextEnvironment

__all__ = [
    "Problem",
    "Task",
    "TextEnvironment",
    "arithmetic",
    "check_answer",
    "curricula",
    "extract_answer",
    "from_file",
    "gsm8k",
    "guessing",
    "mixture",
    "pairs",
    "reasoning_gym",
    "rewards",
    "routes",
    "satisfiability",
    "tools",
    "with_tools",
]
