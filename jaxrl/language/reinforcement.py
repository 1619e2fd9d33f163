"""Reinforcement learning: roll out, transform the batch, update."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import (
    advantages,
    corrections,
    declarations,
    diagnostics,
    jobs,
    objectives,
    rewards,
    rollouts,
)
from jaxrl.language import shaping as shaping_module
from jaxrl.language.batch import Batch
from jaxrl.language.batch_scoring import BatchScorer
from jaxrl.language.context import Context
from jaxrl.language.decoding import Decoder
from jaxrl.language.experiment import LanguageExperiment
from jaxrl.language.keeping import Keeper, Recent
from jaxrl.language.learner import Update
from jaxrl.language.ledger import Equipment
from jaxrl.language.policy import Policy
from jaxrl.language.setting import Objective, as_default
from jaxrl.models import value_heads
from jaxrl.run.experiment import Metrics, State
from jaxrl.run.parts import Count, Fraction, Natural, Part, Positive, Range, Slot, unique_names
from jaxrl.tasks import curricula
from jaxrl.tasks.problems import Task
from jaxrl.tasks.rewards import correct
from jaxrl.tasks.scoring import Scorer

logger = logging.getLogger(__name__)

_TRANSFORM = ("state", "batch", "context")
Rollout = Annotated[Part, rollouts.SLOT]
Shaping = Annotated[Part, Slot(shaping_module.__name__, inputs=_TRANSFORM)]
Advantage = Annotated[Part, Slot(advantages.__name__, inputs=_TRANSFORM)]
Correction = Annotated[Part, Slot(corrections.__name__, inputs=_TRANSFORM)]
LogitTransform = Annotated[Part, Slot(inputs=("logits", "position", "step"))]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Reinforcement(LanguageExperiment):
    """Each step samples `group_size` completions of `prompts` problems, and learns from them."""

    reward: Sequence[rewards.Reward] = as_default(correct)
    reward_weights: Sequence[float] | None = None
    curriculum: Sequence[curricula.Curriculum] = ()
    rollout: Rollout = as_default(rollouts.groups)
    shaping: Sequence[Shaping] = ()
    advantage: Sequence[Advantage] = as_default(advantages.group_relative)
    correction: Sequence[Correction] = ()
    objective: Objective = as_default(objectives.clipped)
    penalty: Sequence[Objective] = ()
    value: value_heads.Value = value_heads.squared_error
    group_size: Count = 8
    minibatches: Count = 1
    epochs: Count = 1
    staleness: Natural = 0
    sampler_share: Fraction = 0.0
    temperature: Positive = 1.0
    top_k: Count | None = None
    top_p: Annotated[float, Range(above=0, at_most=1)] | None = None
    logit_transform: LogitTransform | None = None
    dump_every: Natural = 0

    progress: ClassVar[Mapping[str, str]] = {
        "reward": "train/reward",
        "tokens/s": "time/tokens_per_second",
    }

    def __post_init__(self) -> None:
        if not self.reward or len(self._reward_weights) != len(self.reward):
            raise UserError(
                f"config.reward has {len(self.reward)} rewards and config.reward_weights has "
                f"{len(self._reward_weights)} weights. It needs one or more rewards, each weighted."
            )
        if self.minibatches > self.prompts:
            raise UserError(
                f"config.minibatches ({self.minibatches}) exceeds config.prompts ({self.prompts}), "
                "but each minibatch holds whole groups."
            )
        super().__post_init__()
        self._check_roles()
        biased = {"top_k": self.top_k, "top_p": (self.top_p or 1) < 1}
        for name, is_set in (biased | {"logit_transform": self.logit_transform}).items():
            if is_set and not self._is_corrected:
                raise UserError(
                    f"config.{name} makes samples off-policy, so training needs a correction: "
                    "add --config.correction=truncated_importance. If your objective corrects for "
                    "it, declare @role(does=jobs.WEIGHS_FOR_SAMPLER)."
                )

    def _check_roles(self) -> None:
        """Those that hang on where a part stands."""
        parts, first = list(declarations.within(self._parts)), self.reward[0]
        for one in self.curriculum:
            declarations.check_beside(parts, one.name, [jobs.CHOOSES_PROBLEMS])
        if declarations.does(first, jobs.GRADES):
            declarations.check_beside(parts, first.name, [jobs.HIDES_SUCCESS])
            if own := [one for one in self.curriculum if one.fn.__module__ == curricula.__name__]:
                raise UserError(
                    f"{own[0].name} cannot be combined with {first.name}, "
                    f"which {jobs.HIDES_SUCCESS}."
                )
        if (
            getattr(self.value, "fn", self.value) is not value_heads.squared_error
            and "old_value" not in self._needs
        ):
            raise UserError("config.value is set, but no part uses a value head. See language/ppo.")
        for one, later in itertools.combinations(self._transforms.values(), 2):
            if declarations.does(one, jobs.ADDS_ADVANTAGE) and declarations.does(
                later, jobs.SETS_ADVANTAGE
            ):
                raise UserError(f"{later.name} would overwrite {one.name}. Put it first.")

    def check(self, steps: int) -> None:
        super().check(steps)
        if self.staleness and not self._is_corrected:
            logger.warning(
                "config.staleness makes samples off-policy, and nothing corrects for that. "
                "Try --config.correction=truncated_importance."
            )

    def step(self, state: State) -> tuple[State, Metrics]:
        context, ledger = self._begin(state, models := self._models(state))
        keeper = Keeper(self._task, ledger.task_seed, self._equipment.recent)
        kept, queue = dict(state.records["parts"]), list(state.records.get("queue", []))

        def run(name: str, one: Part, given: Any) -> Batch:
            result = one.at(context.step, float)(keeper.unpack(kept.get(name)), given, context)
            if not (isinstance(result, tuple) and isinstance(result[-1], Batch)):
                raise UserError(f"config.{name}: {one.name} must return (state, batch).")
            kept[name] = keeper.pack(result[0], f"The state of config.{name}")
            return result[1]

        def roll_out() -> Batch:
            return run("rollout", self.rollout, context.propose(self.prompts))

        def fill_queue() -> None:
            while len(queue) < self.staleness:
                queue.append(keeper.pack(roll_out(), "A batch that waits for its update"))

        fill_queue()  # which has anything to do only in the first step
        batch = keeper.unpack(queue.pop(0)) if queue else roll_out()
        batch = self._with_columns(batch, self._scored_beforehand, context)
        for name, transform in self._transforms.items():
            batch = run(name, transform, batch)
        minibatches = list(self._minibatches(_without_stray_nans(batch), context))
        if not self._handover.is_apart:  # the update consumes the only copy of the weights
            fill_queue()
        with ledger.timing("update"):
            waits = self._begin_updates(state, minibatches, context.step)
        models.is_updating = True
        fill_queue()
        with ledger.timing("update"):
            updates = [wait() for wait in waits]
        batch, metrics = _summary(updates, batch, context.step)
        sampled = diagnostics.of_samples(Batch.concatenate(ledger.rewarded or [batch]))
        metrics = diagnostics.joined(metrics, sampled)
        state = state._replace(records=state.records | {"parts": kept, "queue": queue})
        state, logged = self._finish(state, updates[-1].trainable, ledger, metrics)
        return self._with_records(state, logged, batch)

    @property
    def _is_corrected(self) -> bool:
        parts = declarations.within(self._parts)
        return bool(self.correction) or any(
            declarations.does(one, jobs.WEIGHS_FOR_SAMPLER) for one in parts
        )

    @property
    def _sampler_share(self) -> float:
        return self.sampler_share

    @property
    def _scored_beforehand(self) -> set[str]:
        wanted = declarations.needed(self._transforms.values())
        # In a lone update the objective's own forward pass gives it the `old_` columns.
        wanted |= declarations.needed(self._objectives) & {"reference_logprob"}
        return wanted | ({"old_logprob"} if self.epochs * self.minibatches > 1 else set())

    def _begin_updates(
        self, state: State, minibatches: Sequence[Batch], step: int
    ) -> list[Callable[[], Update]]:
        trainable, frozen, waits = state.arrays["policy"], self._untrained(state), []
        for minibatch in minibatches:
            trainable, wait = self._learner.begin(trainable, frozen, minibatch, step)
            waits.append(wait)
        return waits

    def _minibatches(self, batch: Batch, context: Context) -> Iterator[Batch]:
        if not len(batch.group):
            raise UserError("The batch is empty. Drop sequences through `mask` to keep its shape.")
        groups = np.unique(batch.group)
        for _ in range(self.epochs):
            if self.minibatches == 1:
                yield batch
                continue
            order = groups[np.asarray(jax.random.permutation(context.key(), len(groups)))]
            for chosen in np.array_split(order, min(self.minibatches, len(groups))):
                yield batch.take(np.isin(batch.group, chosen))

    def _with_records(self, state: State, metrics: Metrics, batch: Batch) -> tuple[State, Metrics]:
        rows = range(min(self.saved_samples, len(batch.group)))
        metrics["samples"] = diagnostics.records(batch, rows, "train")
        if self.dump_every and state.records["step"] % self.dump_every == 0:
            metrics["batches"] = diagnostics.dump(batch)
        return state, metrics

    @property
    def _sequences(self) -> int:
        return -(-self.prompts // self.minibatches) * self.group_size

    def _with_learner_columns(self, batch: Batch) -> Batch:
        blank = np.zeros(batch.mask.shape, np.float32)
        names = ["advantage"]
        names += ["token_reward"] * bool(self.shaping) + ["weight"] * bool(self.correction)
        scores = ["reward", *(f"reward/{scorer.name}" for scorer in self._equipment.rewards)]
        columns = dict.fromkeys(names, blank) | dict.fromkeys(scores, blank[:, 0])
        return super()._with_learner_columns(Batch(columns | dict(batch)))

    @property
    def _sampled(self) -> dict[str, tuple[int, int]]:
        nested = declarations.within([self.rollout])
        groups = round(self.prompts * max(one.options.get("oversample", 1) for one in nested))
        return {"sample": (groups, self.group_size)} | super()._sampled

    @property
    def _objectives(self) -> Sequence[Part]:
        return [self.objective, *self.penalty]

    @property
    def _transforms(self) -> dict[str, Part]:
        """In order, by names that stay the same if another is added: their states are saved so."""
        slots = {
            "shaping": self.shaping,
            "advantage": self.advantage,
            "correction": self.correction,
        }
        named = [(f"{slot}.{one.name}", one) for slot, chain in slots.items() for one in chain]
        names = unique_names([name for name, _ in named])
        return {name: one for name, (_, one) in zip(names, named, strict=True)}

    @property
    def _parts(self) -> list[Part]:
        return [
            *self.curriculum,
            *self.reward,
            self.rollout,
            *self._transforms.values(),
            *self._objectives,
        ]

    @property
    def _group_size(self) -> int:
        return self.group_size

    @property
    def _reward_weights(self) -> Sequence[float]:
        return [1.0] * len(self.reward) if self.reward_weights is None else self.reward_weights

    @functools.cached_property
    def _task(self) -> Task:
        task = super()._task
        for one in self.curriculum:
            if not isinstance(task := one(task), Task):
                raise UserError(f"config.curriculum: {one.name} must return a Task.")
        return task

    @functools.cached_property
    def _policy(self) -> Policy:
        head = self.value() if "old_value" in self._needs else None
        return dataclasses.replace(super()._policy, value=head)

    @functools.cached_property
    def _equipment(self) -> Equipment:
        base = super()._equipment
        names = unique_names([reward.name for reward in self.reward])
        scorers: list[Scorer | BatchScorer] = [
            BatchScorer(name, one)
            if declarations.declared(one, "is_batch_reward")
            else Scorer(name, one, self._workers)
            for name, one in zip(names, self.reward, strict=True)
        ]
        decoder = Decoder(base.sampler.policy, self.top_k, self.top_p, self.logit_transform)
        return dataclasses.replace(
            base,
            sampler=dataclasses.replace(base.sampler, decoder=decoder),
            recent=Recent(self.staleness + 2),
            rewards=dict(zip(scorers, self._reward_weights, strict=True)),
            temperature=self.temperature,
        )


def _without_stray_nans(batch: Batch) -> Batch:
    """An unscored sample's NaN carries no loss, but would still spoil the gradient."""
    columns = {name: batch[name] for name in ("advantage", "weight") if name in batch}
    stray = {name: np.isnan(column) & ~batch.mask for name, column in columns.items()}
    return batch.replace(**{name: np.where(stray[name], 0, own) for name, own in columns.items()})


def _summary(updates: Sequence[Update], batch: Batch, step: int) -> tuple[Batch, dict[str, float]]:
    """The batch with the learner's view of it, and the means over a step's updates."""
    if "old_logprob" not in batch:
        batch = batch.replace(old_logprob=updates[0].logprob, old_entropy=updates[0].entropy)
    metrics = {k: float(np.mean([one.metrics[k] for one in updates])) for k in updates[0].metrics}
    return batch, diagnostics.joined(metrics, diagnostics.of_tokens(batch, step))
