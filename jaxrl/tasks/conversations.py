"""The other side of an episode of several turns: its tools, and its environment."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.errors import UserError
from jaxrl.tasks import calls
from jaxrl.tasks.problems import Problem, Prompt, TextEnvironment
from jaxrl.tasks.workers import raised

Message = dict[str, Any]


class _ContractError(UserError):
    pass


class Reply(NamedTuple):
    """What follows one of the model's messages. With a `fault`, the episode cannot be scored."""

    messages: list[Message]
    reward: float = 0.0
    over: bool = False
    calls: tuple[str | None, ...] = ()  # how each tool call failed, if it did
    solved: bool | None = None
    cut: bool = False  # it is over, but the model had more to do
    fault: str | None = None
    is_mistake: bool = False  # the fault is in how the environment is written, so it stops the run


@dataclasses.dataclass
class Conversation:
    """It keeps only the environment, which it can rebuild by replaying the messages."""

    problem: Problem
    seconds: float
    _env: TextEnvironment | None = None

    def reply(self, history: Sequence[Message]) -> Reply:
        """To the last of `history`, which is all that followed the prompt."""
        spoken = [at for at, message in enumerate(history) if message["role"] == "assistant"]
        try:
            if self.problem.environment and self._env is None:
                self._env = calls.within(self.seconds, self.problem.environment)
                for turn, (at, then) in enumerate(itertools.pairwise(spoken), 1):
                    again = self._answer(history[at]["content"], turn)
                    if again.over or again.messages != list(history[at + 1 : then]):
                        raise UserError("it replied differently when its episode was replayed")
            return self._answer(history[-1]["content"], len(spoken))
        except _ContractError as error:
            return Reply([], over=True, fault=str(error), is_mistake=True)
        except (UserError, calls.OverdueError) as error:
            return Reply([], over=True, fault=str(error))
        except (Exception, SystemExit) as error:
            return Reply([], over=True, fault=raised(error).message)

    def demonstration(self) -> Iterator[tuple[str, Reply]]:
        """Each message of the environment's own `demonstrate`, and its reply."""
        assert self.problem.environment
        self._env = env = self.problem.environment()
        if not hasattr(env, "demonstrate"):
            raise UserError(
                f"{self.problem.source}: there is nothing to imitate. Give the environment a "
                "method `demonstrate`, which returns the next message."
            )
        for turn in itertools.count(1):
            yield (message := env.demonstrate()), (reply := self._answer(message, turn))
            if reply.over:
                return

    def _answer(self, message: str, turn: int) -> Reply:
        is_last = turn >= (self.problem.max_turns or math.inf)
        tools = getattr(self._env, "tools", self.problem.tools)
        if tools and (found := calls.found_in(message)):
            if is_last:
                return Reply([], over=True, cut=True)
            results = [calls.make(call, tools, self.seconds) for call in found]
            said = [{"role": "tool", "content": result.text} for result in results]
            return Reply(said, calls=tuple(result.failure for result in results))
        if self._env is None:
            return Reply([], over=True)
        reply, reward, over = _checked(calls.within(self.seconds, self._env.step, message))
        solved = getattr(self._env, "solved", None)
        return Reply(
            reply,
            reward,
            over or is_last,
            (),
            None if solved is None else bool(solved),
            cut=is_last and not over,
        )


def as_messages(said: Prompt | None) -> list[Message]:
    if isinstance(said, str):
        return [{"role": "user", "content": said}]
    return [{"role": message["role"], "content": message["content"]} for message in said or ()]


def is_prompt(said: Any) -> bool:
    return isinstance(said, str) or (
        isinstance(said, list | tuple)
        and all(
            isinstance(one, Mapping)
            and all(isinstance(one.get(k), str) for k in ("role", "content"))
            for one in said
        )
    )


def _checked(outcome: Any) -> tuple[list[Message], float, bool]:
    if not (isinstance(outcome, tuple) and len(outcome) == 3):
        raise _ContractError(f"step must return (reply, reward, over), not {outcome!r:.80}")
    reply, reward, over = outcome
    if not (is_prompt(reply) or (reply is None and over)):
        raise _ContractError(f"a reply must be text, or a list of messages, not {reply!r:.80}")
    if any(message["role"] == "assistant" for message in as_messages(reply)):
        raise _ContractError("a reply cannot speak as the assistant")
    if reward is not None and not hasattr(reward, "__float__"):
        raise _ContractError(f"a reward must be a number, not {reward!r:.80}")
    if reward is None or not math.isfinite(reward):
        raise UserError(f"a reward must be a finite number, not {reward!r:.80}")
    return as_messages(reply), float(reward), bool(over)
