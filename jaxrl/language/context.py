"""What rollouts and transforms can do during a step."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import jax
import numpy as np

from jaxrl.errors import UserError, suggest
from jaxrl.kernels import TokenStats
from jaxrl.language.batch import Batch, new_batch, objects
from jaxrl.language.encoder import Encoder
from jaxrl.language.policy import Policy, Weights
from jaxrl.language.sampler import Sampler
from jaxrl.run import records
from jaxrl.tasks.problems import Problem, Task
from jaxrl.tasks.scoring import FAILURES, Failures, Sample, Scorer


@dataclasses.dataclass(frozen=True)
class Tools:
    """The parts of an experiment that a context works with."""

    encoder: Encoder
    policy: Policy  # as it is scored
    sampler: Sampler
    rewards: Mapping[Scorer, float]  # and their weights
    group_size: int
    temperature: float
    unscored: Failures = dataclasses.field(default_factory=Failures)


@dataclasses.dataclass
class Ledger:
    """What a step has done so far, for the experiment to read afterwards."""

    task: Task | None = None  # none in evaluation, whose results the task must not hear
    task_state: Any = None
    task_seed: int = 0
    rewarded: list[Batch] = dataclasses.field(default_factory=list)
    logged: dict[str, float] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    episodes: int = 0
    tokens: int = 0

    def keep(self, task_state: Any) -> None:
        self.task_state = records.as_saved(task_state, "The task's state")

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] = self.seconds.get(phase, 0) + time.perf_counter() - start


class Context:
    """A part's way to the models, the task and the rewards. Experiments make it; parts receive it.

    Attributes:
      step: the steps finished so far.
      max_new_tokens: the budget of a completion.
      reward_names: in the config's order.
    """

    def __init__(
        self, tools: Tools, models: Mapping[str, Weights], key: jax.Array, step: int, ledger: Ledger
    ) -> None:
        self.step = step
        self.max_new_tokens = tools.sampler.max_new_tokens
        self.reward_names = [scorer.name for scorer in tools.rewards]
        self._tools, self._models, self._ledger = tools, models, ledger
        self._sampler_key, self._key = jax.random.split(key)

    def key(self) -> jax.Array:
        """A new random key, which a resumed run gets again."""
        self._key, key = jax.random.split(self._key)
        return key

    def log(self, name: str, value: SupportsFloat) -> None:
        """Adds `train/<name>` to this step's metrics."""
        self._ledger.logged[name] = float(value)

    def propose(self, count: int) -> list[Problem]:
        """The task's next training problems."""
        ledger = self._ledger
        assert ledger.task is not None
        with ledger.timing("task"):
            task_state, problems = ledger.task.propose(ledger.task_state, count, ledger.task_seed)
            ledger.keep(task_state)
        return problems

    def sample(
        self,
        problems: Sequence[Problem],
        *,
        group_size: int | None = None,
        temperature: float | None = None,
        model: str = "policy",
    ) -> Batch:
        """A group of completions for each problem, with the config's settings unless given."""
        tools, ledger = self._tools, self._ledger
        if not problems:
            raise UserError("context.sample needs at least one problem.")
        shape = (len(problems), group_size or tools.group_size)
        episode = ledger.episodes + np.arange(shape[0] * shape[1]).reshape(shape)
        with ledger.timing("sample"):
            prompts = [tools.encoder.prompt(problem) for problem in problems]
            done = tools.sampler(
                self._weights(model),
                prompts,
                episode,
                self._sampler_key,
                stop_ids=tools.encoder.model.tokenizer.stop_ids,
                temperature=float(tools.temperature if temperature is None else temperature),
                step=self.step,
            )
            texts = [
                tools.encoder.model.tokenizer.decode(ids[:end])
                for ids, end in zip(done.tokens.tolist(), done.length - done.stopped, strict=True)
            ]
        ledger.episodes += episode.size
        ledger.tokens += int(done.length.sum())
        return new_batch(problems, prompts, done.tokens, done.length).replace(
            completion=objects(texts),
            stopped=done.stopped,
            sampler_logprob=done.logprob,
            policy_version=np.full(done.tokens.shape, self.step, np.int32),
        )

    def score(self, batch: Batch, *, model: str = "policy") -> TokenStats:
        """`[sequence, token]` statistics of the batch's tokens, at the config's temperature."""
        with self._ledger.timing("score"):
            return self._tools.policy.score(self._weights(model), batch, self._tools.temperature)

    def reward(self, batch: Batch) -> Batch:
        """Adds `reward/<name>` for each reward, and `reward`, their weighted sum.

        A sample that any reward fails on has NaN, and is masked out of the loss.
        """
        ledger, columns = self._ledger, {}
        total = np.zeros(len(batch.group))  # rounded once, so that equal sums stay equal
        with ledger.timing("reward"):
            for scorer, weight in self._tools.rewards.items():
                values, failures = scorer(samples_of(batch))
                columns[f"reward/{scorer.name}"] = values.astype(np.float32)
                total += weight * values
                for kind in FAILURES:
                    name = f"reward_failures/{kind}"
                    ledger.logged[name] = ledger.logged.get(name, 0) + failures[kind]
        if share := self._tools.unscored.too_many(np.isnan(total).tolist()):
            raise UserError(
                f"{share} samples went unscored, since each of {', '.join(self.reward_names)} must "
                "give a number. Return 0 from a reward that does not apply to a sample."
            )
        mask = batch.mask & ~np.isnan(total)[:, None]
        batch = batch.replace(reward=total.astype(np.float32), mask=mask, **columns)
        ledger.rewarded.append(batch)
        if ledger.task is not None:
            heard = list(batch.problem), total.tolist()
            ledger.keep(ledger.task.observe(ledger.task_state, *heard))
        return batch

    def _weights(self, model: str) -> Weights:
        if model not in self._models:
            declare = 'Declare it with @jaxrl.language.needs("reference_logprob").'
            advice = declare if model == "reference" else suggest(model, self._models)
            raise UserError(f"This run has no model {model!r}. {advice}")
        return self._models[model]


def samples_of(batch: Batch) -> list[Sample]:
    rows = zip(
        batch.problem, batch.completion, batch.stopped.tolist(), batch.length.tolist(), strict=True
    )
    return [Sample(*row, max_new_tokens=batch.mask.shape[1]) for row in rows]
