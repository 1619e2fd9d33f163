"""What reinforcement and supervised training share: the state, evaluation and export."""

import collections
import copy
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import (
    declarations,
    diagnostics,
    evaluation,
    jobs,
    programs,
    turns,
)
from jaxrl.language.batch import ON_REQUEST, Batch
from jaxrl.language.context import Context
from jaxrl.language.handover import Models
from jaxrl.language.ledger import Ledger
from jaxrl.language.policy import Weights
from jaxrl.language.setting import Setting
from jaxrl.models import adapters, sources
from jaxrl.run import hosts, memory
from jaxrl.run.descent import Trainable
from jaxrl.run.experiment import Metrics, Program, State
from jaxrl.tasks.problems import Problem

logger = logging.getLogger(__name__)

_DATA, _STEPS = 2, 3  # the random streams that a run's key is folded into, after the start's
_CHECKED_EARLY = 256  # problems
_SEQUENCE_BYTES, _TOKEN_BYTES = 256, 40  # the least that a batch's columns take on the host
_HOPELESS_STEPS = 5  # in a row, with no finite update


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LanguageExperiment(Setting):
    def init(self, key: jax.Array) -> State:
        self._check(self._task.longest(_CHECKED_EARLY) or self._task.held_out(1))
        trainable = self._learner.init(self._start.trainable(key))
        return State({"key": key, "policy": trainable}, {"step": 0, "task": None, "parts": {}})

    def abstract_arrays(self) -> dict[str, Any]:
        def arrays(key: jax.Array) -> dict[str, Any]:
            return {"key": key, "policy": self._descent.init(self._start.among(key, self._shapes))}

        shapes = jax.eval_shape(arrays, jax.random.key(0))
        return shapes | {"policy": self._placement.abstract(shapes["policy"])}

    def abstract_model(self) -> dict[str, Any]:
        arrays = self.abstract_arrays()
        return arrays | {"policy": arrays["policy"]._replace(optimizer=(), skipped=())}

    def check(self, steps: int) -> None:
        others = [one.abstract() for one in self._equipment.frozen.values()]
        state, mesh = memory.bytes_of([self.abstract_arrays(), others]), self._placement.mesh
        smaller = "train adapters with config.lora=lora, or take more devices for config.mesh.fsdp"
        memory.require(state, "The weights and the optimiser", smaller, mesh)
        sizes = {
            "prompts, config.group_size": self.prompts * self._equipment.group_size,
            "eval_problems, config.eval_samples": len(self._held_out) * self.eval_samples,
        }
        for names, sequences in sizes.items():
            size = sequences * (_SEQUENCE_BYTES + _TOKEN_BYTES * self.max_new_tokens)
            fewer = f"lower config.{names} or config.max_new_tokens"
            memory.require(size, f"A batch of {sequences:,} sequences", fewer)

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self._held_out:
            return {}
        batch = self._examine(state, key, self.eval_temperature)
        metrics = evaluation.summarise(batch, self.eval_samples)
        firsts = range(0, len(batch.group), self.eval_samples)[: self.saved_samples]
        more: Metrics = {"samples": diagnostics.records(batch, firsts, "eval")}
        if "success" in metrics:
            more["evaluations"] = {"success": evaluation.successes(batch, self.eval_samples)}
        if "success" in metrics and self.base_temperatures and state.records["step"] == 0:
            scores = {
                one: evaluation.successes(self._examine(state, key, one), 1).mean()
                for one in self.base_temperatures
            }
            own = (
                self._equipment.temperature
                if self.eval_temperature is None
                else self.eval_temperature
            )
            best = max(scores := scores | {own: metrics["success"]}, key=scores.__getitem__)
            metrics |= {"base_success": scores[best], "base_temperature": best}
        return {f"eval/{name}": value for name, value in metrics.items()} | more

    def export(self, state: State, folder: Path) -> None:
        weights = state.arrays["policy"].weights
        if lora := self._policy.lora:
            params = lora.merge(self._start.base(state.arrays["key"], "float32"), weights["lora"])
        else:
            params = weights["params"]
        self._save(hosts.fetch(params), weights, folder)

    def fingerprint(self, *, weights_only: bool = False) -> dict[str, str]:
        _ = self._placements  # so that a wrong mesh is refused before any download
        kind = "files" if self._model.fingerprint else "weights"
        digests = {f"starting model's {kind}": self._model.digest()}
        for one in () if weights_only else self._equipment.frozen.values():
            digests[f"weights of {one.name}"] = one.model.digest()
        found = {name: digest for name, digest in digests.items() if digest}
        return found if weights_only else found | {"task's data": self._task.fingerprint()}

    def programs(self) -> dict[str, Program]:
        arrays, size = self.abstract_arrays(), self._equipment.group_size
        start = {"params": self._placement.abstract(self._shapes, self._policy.dtype)}
        others = {one.name: one.abstract() for one in self._equipment.frozen.values()}

        prompts = [[0] * self.max_prompt_tokens] * (self._sequences // size)
        batch = turns.unwritten([Problem("")] * len(prompts), prompts, size, self.max_new_tokens)
        batch.length[:] = self.max_new_tokens
        return programs.of(
            self._learner,
            self._equipment.sampler,
            self._handover,
            arrays["policy"],
            base=start if self.lora else {},
            reference=others | (start if self._needs_reference and not self.lora else {}),
            batch=self._with_learner_columns(batch),
            sampled=self._sampled,
        )

    def close(self) -> None:
        self._workers.close()

    def _examine(self, state: State, key: jax.Array, temperature: float | None) -> Batch:
        batch = self._onlooker(state, key).sample(
            self._held_out,
            group_size=self.eval_samples,
            temperature=temperature,
            reward=bool(self._equipment.rewards),
        )
        return evaluation.judge(batch, self._checker)

    def _onlooker(self, state: State, key: jax.Array) -> Context:
        """A context for evaluation, which leaves logits alone and tells the task nothing."""
        usual = self._equipment
        decoder = dataclasses.replace(usual.sampler.decoder, logit_transform=None)
        plain = dataclasses.replace(
            usual, sampler=dataclasses.replace(usual.sampler, decoder=decoder)
        )
        models = Models(self._named(state), self._handover)
        return Context(plain, models, key, state.records["step"], Ledger())

    def _with_learner_columns(self, batch: Batch) -> Batch:
        blank = np.zeros(batch.mask.shape, np.float32)
        return Batch(dict.fromkeys(declarations.needed(self._objectives), blank) | dict(batch))

    def _with_columns(self, batch: Batch, wanted: set[str], context: Context) -> Batch:
        """Runs each model that gives any of the `wanted` columns, and adds all that it gives."""
        for model in sorted({ON_REQUEST[name][0] for name in wanted & set(ON_REQUEST)}):
            found = context.outputs(batch, model=model)
            own = {name: output for name, (of, output) in ON_REQUEST.items() if of == model}
            batch = batch.replace(**{k: found[v] for k, v in own.items() if v in found})
        return batch

    def _save(self, params: adapters.Params, weights: Weights, folder: Path) -> None:
        if hosts.leads():
            sources.export(self._model, params, folder)

    def _check(self, problems: Sequence[Problem]) -> None:
        """Finds what mistakes it can before the weights load."""
        for problem in problems:
            self._equipment.encoder.prompt(problem)
            for scorer in self._equipment.scorers:
                scorer.check(problem)
            traits = [jobs.HAS_TURNS] * problem.has_turns
            traits += [jobs.LACKS_DEMONSTRATIONS] * (problem.demonstration is None)
            parts = declarations.within(self._parts)
            declarations.check_beside(parts, f"the task {self.task.name}", traits)

    def _begin(self, state: State, models: Models) -> tuple[Context, Ledger]:
        key, step = state.arrays["key"], state.records["step"]
        if sum(self._skipped) == _HOPELESS_STEPS:
            raise UserError(
                f"No loss or gradient was finite in the last {_HOPELESS_STEPS} steps. "
                "Look at the batch with --config.dump_every=1."
            )
        seed = int(jax.random.bits(jax.random.fold_in(key, _DATA)))
        ledger = Ledger(self._task, copy.deepcopy(state.records["task"]), seed)
        self._equipment.recent.age()
        own = jax.random.fold_in(jax.random.fold_in(key, _STEPS), step)
        return Context(self._equipment, models, own, step, ledger), ledger

    def _finish(
        self, state: State, trainable: Trainable, ledger: Ledger, metrics: Mapping[str, float]
    ) -> tuple[State, Metrics]:
        step = state.records["step"] + 1
        self._skipped.append(metrics["skipped_updates"] == 1)
        if metrics["skipped_updates"]:
            logger.warning("Step %d skipped an update: its loss or gradient was not finite.", step)
        own = self._task.metrics(ledger.task_state), ledger.logged, {"tokens": ledger.tokens}
        metrics = diagnostics.joined(*own, metrics)
        metrics["skipped_updates"] = int(hosts.fetch(trainable.skipped)[0])
        logged: Metrics = {f"train/{name}": value for name, value in metrics.items()}
        logged |= {f"time/{phase}": seconds for phase, seconds in ledger.seconds.items()}
        logged["time/tokens_per_second"] = ledger.tokens / sum(ledger.seconds.values())
        records = state.records | {"step": step, "task": ledger.task_state}
        return State(state.arrays | {"policy": trainable}, records), logged

    def _models(self, state: State) -> Models:
        named, key = self._named(state), state.arrays["key"]
        if not self._handover.is_apart:
            return Models(named, self._handover)
        base = self._start.frozen(key, for_sampler=True) if self.lora else {}
        return Models(named, self._handover, base | self._handover(state.arrays["policy"].weights))

    def _named(self, state: State) -> dict[str, Weights]:
        reference = (
            {"reference": self._start.frozen(state.arrays["key"])} if self._needs_reference else {}
        )
        return {"policy": self._weights(state)} | reference

    def _weights(self, state: State) -> Weights:
        return self._untrained(state) | state.arrays["policy"].weights

    def _untrained(self, state: State) -> Weights:
        return self._start.frozen(state.arrays["key"]) if self.lora else {}

    @functools.cached_property
    def _skipped(self) -> collections.deque[bool]:
        return collections.deque(maxlen=_HOPELESS_STEPS)
