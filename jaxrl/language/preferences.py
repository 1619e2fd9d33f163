"""Learning from pairs of a `chosen` and a `rejected` reply: DPO, and reward models."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import objectives
from jaxrl.language.batch import Batch
from jaxrl.language.experiment import Objective
from jaxrl.language.policy import Policy, Weights
from jaxrl.language.supervised import Supervised
from jaxrl.models import sources, value_heads
from jaxrl.models.adapters import Params
from jaxrl.run import hosts
from jaxrl.run.experiment import Metrics, State
from jaxrl.tasks import pairs as pairs_module
from jaxrl.tasks.problems import Problem, Task


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Preferences(Supervised):
    """Each step learns from the pairs of `prompts` problems. A pair is a group of two."""

    objective: Objective = objectives.dpo  # type: ignore[assignment]
    pairs: pairs_module.Pairing | None = None

    def _batch(self, problems: Sequence[Problem]) -> Batch:
        ids = [self._ids(one, text) for one in problems for text in pairs_module.pair_of(one)]
        batch = self._equipment.encoder.replies(problems, ids)
        return batch.replace(reward=np.tile(np.array([1, 0], np.float32), len(problems)))

    def _ids(self, problem: Problem, text: str) -> list[int]:
        return self._equipment.encoder.target(problem, text)

    def _held_out_terms(self, state: State, key: jax.Array) -> dict[str, float]:
        context = self._onlooker(state, key)
        batch = self._with_columns(self._batch(self._held_out), self._needs, context)
        return self._learner.measure(self._weights(state), batch, context.step)

    def _with_learner_columns(self, batch: Batch) -> Batch:
        kept = ("prompt", "prompt_length", "tokens", "length", "mask", "group")
        pairs = Batch({name: batch[name] for name in kept})
        blank = np.zeros(batch.mask.shape, np.float32)
        return super()._with_learner_columns(pairs.replace(reward=blank[:, 0]))

    @property
    def _group_size(self) -> int:
        return 2

    @functools.cached_property
    def _task(self) -> Task:
        return self.pairs(super()._task) if self.pairs else super()._task


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RewardModelling(Preferences):
    """Gives `model` a head that scores a whole reply. The export serves as a `reward_model`."""

    objective: Objective = objectives.bradley_terry  # type: ignore[assignment]

    exports_scorer: ClassVar[bool] = True

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        terms = self._held_out_terms(state, key) if self._held_out else {}
        return {f"eval/{name}": value for name, value in terms.items()}

    def _ids(self, problem: Problem, text: str) -> list[int]:
        return self._equipment.encoder.rated(problem, text)

    def _save(self, params: Params, weights: Weights, folder: Path) -> None:
        kernel = hosts.fetch(weights["value"]["kernel"])
        if hosts.leads():
            sources.export_scorer(self._model, params, kernel, folder)

    def _starting_weights(self, key: jax.Array) -> Weights:
        weights, load = super()._starting_weights(key), self._model.load_scorer
        head = {"value": {"kernel": load()}} if load else {}
        return weights | self._placement.load(head, "float32")

    @property
    def _sampled(self) -> dict[str, tuple[int, int]]:
        return {}

    @functools.cached_property
    def _model(self) -> sources.LanguageModel:
        return sources.checked(self.model, "config.model")

    @functools.cached_property
    def _policy(self) -> Policy:
        if "reference_logprob" in self._needs:
            raise UserError(f"A reward model cannot be trained by {self.objective.name}.")
        usual = super()._policy
        return dataclasses.replace(usual, value=value_heads.squared_error(), only_values=True)
