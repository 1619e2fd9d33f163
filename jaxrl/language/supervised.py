"""Supervised training on a task's demonstrations."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxrl.language import diagnostics, objectives
from jaxrl.language.batch import Batch
from jaxrl.language.experiment import LanguageExperiment
from jaxrl.language.setting import Objective, as_default
from jaxrl.run.experiment import Metrics, State
from jaxrl.run.parts import Part
from jaxrl.tasks.problems import Problem


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Supervised(LanguageExperiment):
    """Each step imitates the demonstrations of `prompts` problems. Prompts carry no loss."""

    objective: Objective = as_default(objectives.likelihood)

    progress: ClassVar[Mapping[str, str]] = {
        "loss": "train/loss",
        "tokens/s": "time/tokens_per_second",
    }

    def step(self, state: State) -> tuple[State, Metrics]:
        context, ledger = self._begin(state, self._models(state))
        problems = context.propose(self.prompts)
        with ledger.timing("update"):
            wanted = self._needs & {"reference_logprob"}
            batch = self._with_columns(self._batch(problems), wanted, context)
            trainable, frozen = state.arrays["policy"], self._untrained(state)
            done = self._learner.update(trainable, frozen, batch, context.step)
        ledger.tokens = int(batch.mask.sum())
        if not self._policy.only_values:
            context.log("entropy", diagnostics.mean(done.entropy[batch.mask]))
        return self._finish(state, done.trainable, ledger, done.metrics)

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self._held_out:
            return {}
        terms = {f"eval/{name}": value for name, value in self._held_out_terms(state, key).items()}
        return super().evaluate(state, key) | terms

    def _batch(self, problems: Sequence[Problem]) -> Batch:
        return self._equipment.encoder.demonstrations(problems)

    def _held_out_terms(self, state: State, key: jax.Array) -> dict[str, float]:
        batch = self._batch(self._held_out)
        logprob = np.asarray(self._policy.score(self._weights(state), batch, 1.0).logprob)
        return {"loss": -diagnostics.mean(logprob[batch.mask])}

    @property
    def _objectives(self) -> Sequence[Part]:
        return [self.objective]

    def _check(self, problems: Sequence[Problem]) -> None:
        super()._check(problems)
        if problems:
            self._batch(problems)
