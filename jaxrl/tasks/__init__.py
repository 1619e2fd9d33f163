"""Text tasks and their rewards. Reward workers import this, so nothing here imports JAX."""

from jaxrl.tasks import rewards
from jaxrl.tasks.answers import check_answer, extract_answer
from jaxrl.tasks.catalogue import (
    arithmetic,
    from_file,
    gsm8k,
    mixture,
    paths,
    reasoning_gym,
    routes,
)
from jaxrl.tasks.problems import Problem, Task

__all__ = [
    "Problem",
    "Task",
    "arithmetic",
    "check_answer",
    "extract_answer",
    "from_file",
    "gsm8k",
    "mixture",
    "paths",
    "reasoning_gym",
    "rewards",
    "routes",
]
