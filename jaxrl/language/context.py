"""What rollouts and transforms can do during a step."""

import copy
from collections.abc import Mapping, Sequence
from typing import SupportsFloat

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.kernels import TokenStats
from jaxrl.language import generation
from jaxrl.language.batch import Batch
from jaxrl.language.decoding import Settings
from jaxrl.language.handover import Models
from jaxrl.language.keeping import Proposal
from jaxrl.language.ledger import Equipment, Ledger
from jaxrl.language.slots import Slots
from jaxrl.language.turns import Turns, unwritten
from jaxrl.tasks.early_scores import EarlyScores, Known
from jaxrl.tasks.problems import Problem
from jaxrl.tasks.scoring import FAILURES, Sample


class Context:
    """A part's way to the models, the task and the rewards. Experiments make it; parts receive it.

    Attributes:
      step: the steps finished so far.
      max_new_tokens: the budget of a completion.
      reward_names: in the config's order.
      tokenizer: the model's.
    """

    def __init__(
        self, equipment: Equipment, models: Models, key: jax.Array, step: int, ledger: Ledger
    ) -> None:
        self.step = step
        self.max_new_tokens = equipment.sampler.max_new_tokens
        self.reward_names = [scorer.name for scorer in equipment.rewards]
        self.tokenizer = equipment.encoder.model.tokenizer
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
        ledger, rewards = self._ledger, self._with.rewards
        count, chosen = generation.wanted(batch, groups, np.asarray(including))
        before, batch = batch, Batch({name: column.copy() for name, column in batch.items()})
        early = EarlyScores(list(rewards) * reward, lambda row: sample_of(batch, row))
        weight = sum(weight for scorer, weight in rewards.items() if scorer.is_the_tasks)
        with ledger.timing("sample"):
            slots = self._slots(batch, model, temperature)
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
        with self._ledger.timing("score"):
            policy, weights = self._models.for_scoring(model)
            return policy.score(weights, batch, self._with.temperature)

    def reward(self, batch: Batch) -> Batch:
        """Adds `reward/<name>` for each reward, and `reward`, their weighted sum.

        A sample that any reward fails on has NaN, and is masked out of the loss.
        """
        if not batch.finished.all():
            raise UserError("Only finished sequences can be rewarded. Call context.finish first.")
        return self._rewarded(batch, {})

    def _rewarded(self, batch: Batch, known: Known) -> Batch:
        ledger, columns = self._ledger, {}
        total = np.zeros(len(batch.group))  # rounded once, so that equal sums stay equal
        with ledger.timing("reward"):
            samples = samples_of(batch)
            for scorer, weight in self._with.rewards.items():
                values, failures = scorer(samples, known.get(scorer.name))
                columns[f"reward/{scorer.name}"] = values.astype(np.float32)
                total += weight * values
                for kind in FAILURES:
                    ledger.count(f"reward_failures/{kind}", failures[kind])
        if share := self._with.unscored.too_many(np.isnan(total).tolist()):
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
