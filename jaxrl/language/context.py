"""What rollouts and transforms can do during a step."""

import collections
import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import SupportsFloat

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.kernels import TokenStats
from jaxrl.language import generation
from jaxrl.language.batch import Batch
from jaxrl.language.batch_scoring import BatchScorer
from jaxrl.language.decoding import Settings
from jaxrl.language.frozen import FrozenModel
from jaxrl.language.handover import Models
from jaxrl.language.keeping import Proposal
from jaxrl.language.ledger import Equipment, Ledger
from jaxrl.language.policy import as_stats
from jaxrl.language.slots import Slots
from jaxrl.language.turns import Turns, unwritten, write
from jaxrl.run.parts import Part
from jaxrl.tasks.early_scores import EarlyScores, Known
from jaxrl.tasks.problems import Problem
from jaxrl.tasks.scoring import FAILURES, Sample


class Context:
    """A part's way to the models, the task and the rewards. Experiments make it; parts receive it.

    Attributes:
      step: the steps finished so far.
      group_size: the config's.
      max_new_tokens: the budget of a completion.
      reward_names: in the config's order.
      tokenizer: the model's.
      vocab_size: the number of its logits.
    """

    def __init__(
        self, equipment: Equipment, models: Models, key: jax.Array, step: int, ledger: Ledger
    ) -> None:
        self.step = step
        self.group_size = equipment.group_size
        self.max_new_tokens = equipment.sampler.max_new_tokens
        self.reward_names = [scorer.name for scorer in equipment.rewards]
        self.tokenizer = equipment.encoder.model.tokenizer
        self.vocab_size = equipment.encoder.model.network.vocab_size
        self._with, self._models, self._ledger = equipment, models, ledger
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
            before = ledger.task_state
            after, problems = ledger.task.propose(copy.deepcopy(before), count, ledger.task_seed)
            ledger.keep(after)
        ledger.proposals += 1
        proposal = Proposal((self.step, ledger.proposals), copy.deepcopy(before), problems)
        return [proposal.marked(index) for index in range(len(problems))]

    def sample(
        self,
        problems: Sequence[Problem],
        *,
        group_size: int | None = None,
        temperature: float | None = None,
        model: str = "policy",
        reward: bool = False,
    ) -> Batch:
        """A group of whole episodes for each problem, with the config's settings unless given.

        With `reward`, each is scored as soon as it ends, while the others are still being written.
        """
        batch = self.begin(problems, group_size=group_size)
        return self.finish(batch, temperature=temperature, model=model, reward=reward)[0]

    def begin(self, problems: Sequence[Problem], *, group_size: int | None = None) -> Batch:
        """A group of empty sequences for each problem, for `finish`."""
        if not problems:
            raise UserError("Sampling needs at least one problem.")
        ledger, size = self._ledger, group_size or self._with.group_size
        with ledger.timing("sample"):
            prompts = [self._with.encoder.prompt(problem) for problem in problems]
            batch = unwritten(problems, prompts, size, self.max_new_tokens)
        batch.began[:], batch.episode[:] = self.step, ledger.begun + np.arange(len(batch.group))
        ledger.begun += len(batch.group)
        return batch

    def written(self, problems: Sequence[Problem], texts: Sequence[str]) -> Batch:
        """One finished sequence for each problem, as if the model had replied with its text."""
        batch = self.begin(problems, group_size=1)
        ids = [self._with.encoder.target(*pair) for pair in zip(problems, texts, strict=True)]
        write(batch, ids, texts)
        return batch

    def finish(
        self,
        batch: Batch,
        *,
        groups: int | None = None,
        including: Sequence[int] = (),
        temperature: float | None = None,
        model: str = "policy",
        reward: bool = False,
    ) -> tuple[Batch, Batch]:
        """Writes on until `groups` have finished, `including` those so numbered. By default, all.

        Gives those groups and then the others, which a part may keep in its state to finish later.
        """
        ledger, scorers = self._ledger, self._with.scorers
        count, chosen = generation.wanted(batch, groups, np.asarray(including))
        before, batch = batch, batch.copy()
        early = EarlyScores(scorers * reward, lambda row: sample_of(batch, row))
        weight = sum(self._with.rewards[scorer] for scorer in scorers if scorer.is_the_tasks)
        with ledger.timing("sample"), closing(self._slots(batch, model, temperature)) as slots:
            turns = Turns(batch, self._with.encoder, *self._with.waiting, weight)
            for row in np.flatnonzero(batch.turns * ~batch.finished).tolist():
                if conversation := self._with.recent.take(self._identity(batch, row)):
                    turns.conversations[row] = conversation
            done = generation.generate(batch, slots, turns, count, chosen, early.begin)
            for row, conversation in turns.conversations.items():
                self._with.recent.put(self._identity(batch, row), conversation)
        ledger.tokens += int((batch.turn >= 0).sum() - (before.turn >= 0).sum())
        ledger.move(turns.seconds_waited, "sample", "replies")
        ledger.count("decode_steps", slots.clock)
        with ledger.timing("reward"):
            known = early.outcomes(np.flatnonzero(done).tolist())
        finished = self._rewarded(batch.take(done), known) if reward else batch.take(done)
        return finished, batch.take(~done)

    def score(self, batch: Batch, *, model: str = "policy") -> TokenStats:
        """`[sequence, token]` statistics of the batch's tokens, at the config's temperature."""
        return as_stats(self.outputs(batch, model=model))

    def outputs(self, batch: Batch, *, model: str = "policy") -> dict[str, np.ndarray]:
        """What `score` gives, by name, and `value` if the model has a value head."""
        with self._ledger.timing("score"):
            policy, weights = self._models.for_scoring(model)
            return policy.outputs_of(weights, batch, self._with.temperature)

    def features(self, batch: Batch, *, last: int, depth: float = 1.0) -> np.ndarray:
        """`[sequence, 2, width]`: the mean of the prompt's `last` states, and the completion's.

        They are read, and normalised, after the share `depth` of the policy's layers.
        """
        with self._ledger.timing("score"):
            policy, weights = self._models.for_scoring("policy")
            return policy.features(weights, batch, last, depth)

    def frozen(self, model: Part) -> FrozenModel:
        """The model in one of a part's options."""
        if not isinstance(model, Part) or model not in self._with.frozen:
            raise UserError("Annotate an option that holds a model as jaxrl.language.Frozen.")
        return self._with.frozen[model]

    def reward(self, batch: Batch, *, counted: bool = True) -> Batch:
        """Adds `reward/<name>` for each reward, and `reward`, their weighted sum.

        A sample that any reward fails on has NaN, and is masked out of the loss. Samples that are
        not `counted`, such as probes, reach neither the metrics nor the task.
        """
        if not batch.finished.all():
            raise UserError("Only finished sequences can be rewarded. Call context.finish first.")
        return self._rewarded(batch, {}, counted)

    def succeeded(self, batch: Batch) -> np.ndarray:
        """`[sequence]`: whether the config's first reward, before any shaping, is above 0."""
        return batch[f"reward/{self.reward_names[0]}"] > 0

    def _rewarded(self, batch: Batch, known: Known, counted: bool = True) -> Batch:
        ledger = self._ledger
        total = np.zeros(len(batch.group))  # rounded once, so that equal sums stay equal
        with ledger.timing("reward"):
            samples = samples_of(batch)
            for scorer, weight in self._with.rewards.items():
                if isinstance(scorer, BatchScorer):
                    values = scorer(batch, self)
                    failures = collections.Counter(no_value=int(np.isnan(values).sum()))
                else:
                    values, failures = scorer(samples, known.get(scorer.name))
                batch = batch.replace(**{f"reward/{scorer.name}": values.astype(np.float32)})
                total += weight * values
                for kind in FAILURES:
                    ledger.count(f"reward_failures/{kind}", failures[kind] * counted)
        if share := self._with.unscored.too_many(np.isnan(total).tolist()):
            raise UserError(
                f"{share} samples went unscored, since each of {', '.join(self.reward_names)} must "
                "give a number. Return 0 from a reward that does not apply to a sample."
            )
        mask = batch.mask & ~np.isnan(total)[:, None]
        batch = batch.replace(reward=total.astype(np.float32), mask=mask)
        ledger.rewarded += [batch] * counted
        unaided = ~batch.given[:, 0]  # a start that was given says little of the problem
        if counted and ledger.task is not None and unaided.any():
            first = np.where(np.isnan(total), np.nan, batch[f"reward/{self.reward_names[0]}"])
            heard = list(batch.problem[unaided]), first[unaided].tolist()
            ledger.keep(ledger.task.observe(ledger.task_state, *heard))
        return batch

    def _slots(self, batch: Batch, model: str, temperature: float | None) -> Slots:
        numbers = self._ledger.drawn + np.arange(len(batch.group))
        self._ledger.drawn += len(numbers)
        settings = Settings(
            stop_ids=np.array(self.tokenizer.stop_ids, np.int32),
            key=np.asarray(jax.random.key_data(self._sampler_key)),
            temperature=float(self._with.temperature if temperature is None else temperature),
            step=self.step,
        )
        return Slots(self._with.sampler, self._models.for_sampling(model), batch, numbers, settings)

    def _identity(self, batch: Batch, row: int) -> tuple[int, ...]:
        return self._ledger.task_seed, batch.began[row], batch.episode[row], batch.turns[row]


def sample_of(batch: Mapping[str, np.ndarray], row: int) -> Sample:
    problem = batch["problem"][row]
    return Sample(
        problem,
        batch["completion"][row],
        bool(batch["stopped"][row]),
        int(batch["length"][row]),
        max_new_tokens=batch["mask"].shape[1],
        episode_messages=batch["messages"][row],
        env_return=float(batch["env_return"][row]) if problem.environment else None,
        env_fault=batch["env_fault"][row],
    )


def samples_of(batch: Batch) -> list[Sample]:
    return [sample_of(batch, row) for row in range(len(batch.group))]
