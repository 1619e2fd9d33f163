"""Learning from pairs of a `chosen` and a `rejected` reply: DPO, and reward models."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import declarations, jobs, objectives
from jaxrl.language.batch import Batch
from jaxrl.language.policy import SCORED, Policy, Weights
from jaxrl.language.setting import Objective, as_default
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

    objective: Objective = as_default(objectives.dpo)
    pairs: pairs_module.Pairing | None = None

    def _batch(self, problems: Sequence[Problem]) -> Batch:
        ids = [
            self._ids(
                dataclasses.replace(one, source=f"{one.source or 'A problem'}, `{side}`"), text
            )
            for one in problems
            for side, text in zip(pairs_module.SIDES, pairs_module.pair_of(one), strict=True)
        ]
        batch = self._equipment.encoder.replies(problems, ids)
        return batch.replace(reward=np.tile(np.array([1, 0], np.float32), len(problems)))

    def _ids(self, problem: Problem, text: str) -> list[int]:
        return self._equipment.encoder.target(problem, text)

    def _held_out_terms(self, state: State, key: jax.Array) -> dict[str, float]:
        context = self._onlooker(state, key)
        batch = self._with_columns(self._batch(self._held_out), self._needs, context)
        terms = self._learner.measure(self._weights(state), batch, context.step)
        return {name: value for name, value in terms.items() if name != "loss"}

    def _with_learner_columns(self, batch: Batch) -> Batch:
        pairs = Batch({name: batch[name] for name in SCORED})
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

    objective: Objective = as_default(objectives.bradley_terry)

    exports_scorer: ClassVar[bool] = True

    def _check_head(self) -> None:
        if not declarations.does(self.objective, jobs.FITS_SCORES):
            raise UserError(
                f"RewardModelling needs an objective that {jobs.FITS_SCORES}, "
                f"not {self.objective.name}."
            )

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self._held_out:
            return {}
        terms = {"problems": len(self._held_out)} | self._held_out_terms(state, key)
        return {f"eval/{name}": value for name, value in terms.items()}

    def _ids(self, problem: Problem, text: str) -> list[int]:
        return self._equipment.encoder.rated(problem, text)

    def _save(self, params: Params, weights: Weights, folder: Path) -> None:
        kernel = hosts.fetch(weights["value"]["kernel"])
        if hosts.leads():
            sources.export_scorer(self._model, params, kernel, folder)

    @property
    def _sampled(self) -> dict[str, tuple[int, int]]:
        return {}

    @functools.cached_property
    def _model(self) -> sources.LanguageModel:
        return sources.checked(self.model, "config.model")

    @functools.cached_property
    def _policy(self) -> Policy:
        usual = super()._policy
        return dataclasses.replace(usual, value=value_heads.squared_error(), only_values=True)
