"""Supervised training on a task's demonstrations."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxrl.language import diagnostics, objectives
from jaxrl.language.experiment import LanguageExperiment, Objective
from jaxrl.language.handover import Models
from jaxrl.run.experiment import Metrics, State
from jaxrl.run.parts import Part
from jaxrl.tasks.problems import Problem


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Supervised(LanguageExperiment):
    """Each step imitates the demonstrations of `prompts` problems. Prompts carry no loss."""

    objective: Objective = objectives.likelihood  # type: ignore[assignment]

    progress: ClassVar[Mapping[str, str]] = {
        "loss": "train/loss",
        "tokens/s": "time/tokens_per_second",
    }

    def step(self, state: State) -> tuple[State, Metrics]:
        context, ledger = self._begin(state, Models({}, self._handover))
        problems = context.propose(self.prompts)
        with ledger.timing("update"):
            batch = self._equipment.encoder.demonstrations(problems)
            trainable, frozen = state.arrays["policy"], self._untrained(state)
            done = self._learner.update(trainable, frozen, batch, context.step)
        ledger.tokens = int(batch.mask.sum())
        entropy = diagnostics.mean(done.entropy[batch.mask])
        return self._finish(state, done.trainable, ledger, done.metrics | {"entropy": entropy})

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self._held_out:
            return {}
        batch = self._equipment.encoder.demonstrations(self._held_out)
        logprob = np.asarray(self._policy.score(self._weights(state), batch, 1.0).logprob)
        return super().evaluate(state, key) | {"eval/loss": -diagnostics.mean(logprob[batch.mask])}

    @property
    def _objectives(self) -> Sequence[Part]:
        return [self.objective]

    def _check(self, problems: Sequence[Problem]) -> None:
        super()._check(problems)
        for problem in problems:
            self._equipment.encoder.demonstration(problem)
