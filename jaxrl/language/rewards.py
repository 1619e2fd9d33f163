"""The slot `config.reward`: the tasks' rewards, and those that run a model on a whole batch."""

import dataclasses
from typing import Annotated, Any

import numpy as np
import scipy

from jaxrl.errors import UserError
from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import batch_reward, role
from jaxrl.language.frozen import Frozen
from jaxrl.run.parts import Part, Slot
from jaxrl.tasks.problems import Problem, as_text
from jaxrl.tasks.rewards import check_answer, correct, format, length

__all__ = ["judge", "reward_model"]

_OF_TASKS = (fn.__name__ for fn in (check_answer, correct, format, length))
Reward = Annotated[Part, Slot(__name__, only=(*_OF_TASKS, *__all__), fed=True)]
_QUESTION = (
    "Question:\n{prompt}\n\nResponse:\n{completion}\n\nIs the response correct? Answer Yes or No."
)


@batch_reward
@role(does=jobs.GRADES)
def reward_model(batch: Batch, context: Context, *, model: Frozen) -> np.ndarray:
    """The score that a reward model gives each last message. It may have its own vocabulary."""
    asked = list(map(_before_last_message, batch.problem, batch.messages))
    return context.frozen(model).rate(asked, list(batch.completion))


@batch_reward
@role(does=jobs.GRADES)
def judge(
    batch: Batch,
    context: Context,
    *,
    model: Frozen,
    question: str = _QUESTION,
    yes: str = "Yes",
    no: str = "No",
) -> np.ndarray:
    """The chance that `model` replies `yes` to `question`, given that it replies `yes` or `no`.

    In braces, `question` may name `prompt`, `completion` and any of the task's columns.
    """

    def ask(problem: Problem, completion: str) -> Problem:
        known = {**problem.columns, "prompt": as_text(problem.prompt), "completion": completion}
        try:
            return Problem(question.format_map(known), source="The judge's question")
        except (KeyError, ValueError, IndexError) as error:
            raise UserError(
                f"The judge's question cannot be filled in ({error!r}). It may name "
                f"{', '.join(known)} in braces. Any other brace must be doubled."
            ) from None

    asked, frozen = list(map(ask, batch.problem, batch.completion)), context.frozen(model)
    return scipy.special.expit(frozen.likelihood(asked, yes) - frozen.likelihood(asked, no))


def _before_last_message(problem: Problem, said: list[Any]) -> Problem:
    last = max(at for at, message in enumerate(said) if message["role"] == "assistant")
    prompt = problem.prompt
    opening = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return dataclasses.replace(problem, prompt=[*opening, *said[:last]]) if last else problem
