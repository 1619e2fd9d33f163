"""Built-in rewards. A reward is `fn(*, prompt, completion, **columns) -> float | None`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from jaxrl.errors import UserError
from jaxrl.tasks.answers import check_answer, extract_answer
from jaxrl.tasks.problems import Problem

__all__ = ["check_answer", "correct", "format", "length"]

F = TypeVar("F", bound=Callable[..., Any])


def cannot_hang(fn: F) -> F:
    """Marks a reward or verifier that may skip the workers, and with them the deadline."""
    fn.cannot_hang = True  # type: ignore[attr-defined]
    return fn


def correct(
    *,
    completion: str,
    task_problem: Problem,
    stopped: bool,
    env_return: float | None = None,
    must_stop: bool = True,
) -> float:
    """1 if the task's own check accepts the answer and, if it `must_stop`, the model ended it.

    In a text environment, it is the sum of that environment's rewards.
    """
    if env_return is not None:
        return env_return
    if task_problem.verify:
        right = task_problem.verify(completion)
    elif "answer" in task_problem.columns:
        right = check_answer(completion, task_problem.columns["answer"])
    else:
        raise UserError(
            "the task has no `answer` column. Set its `answer_column`, or config.reward."
        )
    return float(right and (stopped or not must_stop))


def format(*, completion: str, regex: str | None = None) -> float:
    """1 if the whole completion matches `regex`, or without one, if it marks an answer."""
    if regex is None:
        return float(extract_answer(completion) is not None)
    return float(re.fullmatch(regex, completion.strip(), re.DOTALL) is not None)


@cannot_hang
def length(*, num_tokens: int, max_new_tokens: int) -> float:
    """Minus the share of the token budget that was used."""
    return -num_tokens / max_new_tokens
