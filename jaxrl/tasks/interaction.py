"""Tasks of several turns: from a text environment, or from any task and some tools."""

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.errors import UserError
from jaxrl.tasks import calls
from jaxrl.tasks.conversations import is_prompt
from jaxrl.tasks.problems import Problem, Task, TextEnvironment, Wrapped
from jaxrl.tasks.rewards import cannot_hang

_HELD_OUT_SEEDS = 1_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Interactive(Task):
    """Each problem is a seed of the environment. The lowest seeds are held out."""

    make: Callable[[], TextEnvironment]
    name: str

    def propose(self, state: int | None, count: int, seed: int) -> tuple[int, list[Problem]]:
        start = state or 0
        draws = (random.Random(f"{seed} {index}").random() for index in range(start, start + count))
        return start + count, [
            self._problem(_HELD_OUT_SEEDS + int(u * self._levels)) for u in draws
        ]

    def held_out(self, count: int) -> list[Problem]:
        return [self._problem(seed) for seed in range(min(count, _HELD_OUT_SEEDS))]

    def _problem(self, seed: int) -> Problem:
        if not is_prompt(prompt := (env := self.make()).reset(seed)):
            raise UserError(
                f"{self.name}.reset must return text, or a list of messages, not {prompt!r:.80}."
            )
        start, tools = (
            functools.partial(_started, self.make, seed, prompt),
            getattr(env, "tools", ()),
        )
        if getattr(env.step, "cannot_hang", False) and not tools:
            cannot_hang(start)
        return Problem(
            prompt,
            dict(getattr(env, "columns", {})),
            source=f"{self.name}, seed {seed}",
            environment=start,
            tools=tuple(tools),
        )

    @functools.cached_property
    def _levels(self) -> int:
        return getattr(self.make(), "levels", None) or 2 * 10**9


def _started(make: Callable[[], TextEnvironment], seed: int, prompt: Any) -> TextEnvironment:
    if (env := make()).reset(seed) != prompt:
        raise UserError(f"reset({seed}) gave two different prompts. Draw only from the seed")
    return env


@dataclasses.dataclass(frozen=True, eq=False)
class WithTools(Wrapped):
    tools: Sequence[calls.Tool]
    max_turns: int

    def __post_init__(self) -> None:
        calls.describe(self.tools)
        for tool in self.tools:  # so that a bad file is an error for the user, not for the model
            if prepare := getattr(getattr(tool, "fn", None), "prepare", None):
                prepare(**tool.options)  # type: ignore[attr-defined]

    def propose(self, state: Any, count: int, seed: int) -> tuple[Any, list[Problem]]:
        state, problems = self.inner.propose(state, count, seed)
        return state, self._equipped(problems)

    def held_out(self, count: int) -> list[Problem]:
        return self._equipped(self.inner.held_out(count))

    def longest(self, count: int) -> list[Problem]:
        return self._equipped(self.inner.longest(count))

    def _equipped(self, problems: Sequence[Problem]) -> list[Problem]:
        if any(problem.tools for problem in problems):
            raise UserError("This task has tools of its own. List the others beside them.")
        equip = functools.partial(dataclasses.replace, tools=self.tools, max_turns=self.max_turns)
        return [equip(problem) for problem in problems]
