"""Calls rewards on samples, and decides what their failures mean."""

import collections
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.data.tables import fold
from jaxrl.errors import UserError
from jaxrl.run import hosts, parts
from jaxrl.run.parts import Part
from jaxrl.tasks import rewards
from jaxrl.tasks.problems import Problem
from jaxrl.tasks.workers import Outcome, Workers, attempt

logger = logging.getLogger(__name__)

FAILURES = ("error", "timeout", "no_value")
_BROKEN_SHARE = 0.9
_WINDOW, _ENOUGH = 64, 8  # a reward is judged on its latest samples, once there are enough
_HOPELESS_TIMEOUTS = 4  # for a reward that has never returned, each of which costs the deadline


class Sample(NamedTuple):
    """A reward is given any of these that it names."""

    task_problem: Problem
    completion: str
    stopped: bool
    num_tokens: int
    max_new_tokens: int
    episode_messages: Sequence[Mapping[str, Any]] = ()
    env_return: float | None = None
    env_fault: str | None = None


class Failures:
    """Which of the latest samples went unscored."""

    def __init__(self) -> None:
        self._recent: collections.deque[bool] = collections.deque(maxlen=_WINDOW)

    def too_many(self, flags: Sequence[bool]) -> str | None:
        """Adds these samples, and says how many failed if that is nearly all."""
        self._recent.extend(flags)
        judged = flags if len(flags) > _WINDOW else self._recent
        broken = (
            any(flags) and len(judged) >= _ENOUGH and sum(judged) >= _BROKEN_SHARE * len(judged)
        )
        return f"{sum(judged)} of {len(judged)}" if broken else None


class Scorer:
    """One reward, and how it has fared lately."""

    def __init__(self, name: str, reward: Part, workers: Workers) -> None:
        self.name, self._reward, self._workers = name, reward, workers
        self._named = parts.keywords(reward.fn)
        self._takes_all = parts.takes_any_keyword(reward.fn)
        defaults = parts.defaults(reward.fn)
        self._set = {k for k, v in reward.options.items() if k not in defaults or v != defaults[k]}
        self._recent = Failures()
        self._reported: set[str] = set()
        self._has_returned = False
        self.is_the_tasks = reward.fn is rewards.correct

    def check(self, problem: Problem) -> None:
        """Refuses a reward that could never be called on `problem`."""
        self._arguments(Sample(problem, "", True, 0, 1))
        if self.is_the_tasks and not is_checkable(problem):
            raise UserError(
                f"{problem.source}: there is no answer to check. The columns are "
                f"{['prompt', *problem.columns]}. Set config.task.answer_column, or config.reward."
            )

    def __call__(
        self, samples: Sequence[Sample], known: Mapping[int, Outcome] | None = None
    ) -> tuple[np.ndarray, collections.Counter[str]]:
        """`[sample]` values, NaN where the reward failed, and the count of each kind of failure.

        Each host scores its own share of those whose outcomes are not `known`, by index.
        """
        known = dict(known or {}) | {
            index: Outcome(np.nan, "error", f"its environment failed: {sample.env_fault}")
            for index, sample in enumerate(samples)
            if sample.env_fault
        }
        rest = [sample for index, sample in enumerate(samples) if index not in known]
        scored = iter(hosts.share(self.score, rest))
        outcomes = [known[i] if i in known else next(scored) for i in range(len(samples))]
        failed = {index: outcome for index, outcome in enumerate(outcomes) if outcome.failure}
        self._judge(failed, samples)
        counts = collections.Counter(str(outcome.failure) for outcome in failed.values())
        return np.array([outcome.value for outcome in outcomes], float), counts

    def is_slow(self, sample: Sample) -> bool:
        return not (sample.env_fault or self._cannot_hang(sample))

    def score(self, samples: Sequence[Sample]) -> list[Outcome]:
        """On this host alone."""
        calls = [(self._reward, self._arguments(sample)) for sample in samples]
        if all(map(self._cannot_hang, samples)):
            finished = ((index, attempt(*call)) for index, call in enumerate(calls))
        else:
            finished = self._workers.run(calls)
        outcomes: dict[int, Outcome] = {}
        with contextlib.closing(finished):
            for index, outcome in finished:
                outcomes[index] = outcome
                self._has_returned |= outcome.failure != "timeout"
                if not self._has_returned and len(outcomes) >= _HOPELESS_TIMEOUTS:
                    raise self._broken(f"its first {len(outcomes)}", outcome, samples[index])
        return [outcomes[index] for index in range(len(samples))]

    def _judge(self, failed: dict[int, Outcome], samples: Sequence[Sample]) -> None:
        if share := self._recent.too_many([index in failed for index in range(len(samples))]):
            raise self._broken(share, failed[min(failed)], samples[min(failed)])
        for outcome in failed.values():
            if outcome.failure and outcome.failure not in self._reported:
                self._reported.add(outcome.failure)
                logger.warning(
                    "The reward %s left a sample unscored; the metrics count any more like it: %s",
                    self.name,
                    outcome.message,
                )

    def _broken(self, share: str, outcome: Outcome, sample: Sample) -> UserError:
        return UserError(
            f"The reward {self.name} failed on {share} samples: {outcome.message}\n"
            f"  prompt: {sample.task_problem.prompt!r:.200}\n"
            f"  completion: {sample.completion!r:.200}"
        )

    def _cannot_hang(self, sample: Sample) -> bool:
        if self.is_the_tasks and sample.task_problem.environment:
            return True
        fn: Any = sample.task_problem.verify if self.is_the_tasks else self._reward.fn
        return getattr(fn.func if isinstance(fn, functools.partial) else fn, "cannot_hang", False)

    def _arguments(self, sample: Sample) -> dict[str, Any]:
        # These need not be fit to send to a worker.
        problem = dataclasses.replace(sample.task_problem, environment=None, tools=(), origin=None)
        sample = sample._replace(task_problem=problem)
        if clash := self._set & set(problem.columns):
            raise UserError(
                f"{min(clash)!r} is both an option of the reward {self.name} and a column of "
                f"{problem.source}. Rename one of them."
            )
        given = {**problem.columns, "prompt": problem.prompt, "completion": sample.completion}
        offered = {fold(k): v for k, v in given.items()} | sample._asdict()
        arguments = given if self._takes_all else {}
        for name, parameter in self._named.items():
            if name in self._set:
                continue
            if fold(name) in offered:
                arguments[name] = offered[fold(name)]
            elif parameter.default is parameter.empty:
                raise UserError(
                    f"The reward {self.name} needs {name!r}, which {problem.source or 'the task'} "
                    f"does not have. A reward scores one sample, and can ask for: "
                    f"{', '.join(offered)}."
                )
        return arguments


def is_checkable(problem: Problem) -> bool:
    """Whether the task itself can tell a right completion."""
    answer = problem.columns.get("answer")
    plain = all(
        isinstance(a, str | float | int) for a in (answer if type(answer) is list else [answer])
    )
    return bool(problem.verify or problem.environment or plain)
