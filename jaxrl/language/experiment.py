"""What reinforcement and supervised training share: a model, a task, a learner and evaluation."""

import abc
import collections
import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.kernels.implementations import Impl
from jaxrl.language import (
    declarations,
    diagnostics,
    evaluation,
    frozen,
    jobs,
    objectives,
    placing,
    programs,
    sampler,
    turns,
)
from jaxrl.language.batch import ON_REQUEST, Batch
from jaxrl.language.context import Context
from jaxrl.language.decoding import Decoder
from jaxrl.language.encoder import Encoder
from jaxrl.language.handover import Handover, Models
from jaxrl.language.learner import Learner
from jaxrl.language.ledger import Equipment, Ledger
from jaxrl.language.policy import Policy, Weights
from jaxrl.language.start import Start
from jaxrl.models import adapters, sources
from jaxrl.models.language_model import LanguageModel
from jaxrl.models.placement import Placement
from jaxrl.run import hosts, memory, meshes
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.experiment import Experiment, Metrics, Program, State
from jaxrl.run.parts import Count, Fraction, Natural, NonNegative, Part, Positive, Range, Slot
from jaxrl.tasks import rewards
from jaxrl.tasks.catalogue import TaskPart
from jaxrl.tasks.problems import Problem, Task
from jaxrl.tasks.rows import as_task
from jaxrl.tasks.scoring import Scorer
from jaxrl.tasks.workers import Workers

logger = logging.getLogger(__name__)

Objective = Annotated[Part, Slot(objectives.__name__, inputs=("batch",))]
Seconds = Annotated[float, Range(above=0, at_most=1e6)]
Adapter = Annotated[Part, Slot(adapters.__name__)]
_DATA, _STEPS = 2, 3  # the random streams that a run's key is folded into, after the start's
_CHECKED_EARLY = 256  # problems
_SEQUENCE_BYTES, _TOKEN_BYTES = 256, 40  # the least that a batch's columns take on the host
_HOPELESS_STEPS = 5  # in a row, with no finite update


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LanguageExperiment(Experiment):
    """Its fields are config options; docs/language.md explains each."""

    model: sources.Model
    task: TaskPart
    optimizer: Optimizer
    max_grad_norm: Positive | None = 1.0
    lora: Adapter | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    mesh: meshes.MeshPart = meshes.mesh
    sample_mesh: meshes.MeshPart = meshes.mesh
    sampler_share: Fraction = 0.0
    kernels: Impl = "auto"
    prompts: Count = 8
    micro_batch: Count | None = 8
    sample_batch: Count = 256
    max_prompt_tokens: Count = 1024
    max_new_tokens: Count = 256
    eval_problems: Natural = 128
    eval_samples: Count = 1
    eval_temperature: NonNegative | None = None
    base_temperatures: Sequence[NonNegative] = ()
    tool_timeout: Seconds = 30.0
    tool_patience: Natural = 64
    reward_timeout: Seconds = 10.0
    reward_workers: Count | None = None
    saved_samples: Natural = 4

    free_to_change: ClassVar[tuple[str, ...]] = (
        *("mesh", "sample_mesh", "sampler_share", "kernels"),
        *("remat", "micro_batch", "sample_batch", "max_prompt_tokens"),
        *("tool_timeout", "tool_patience"),
        *("reward_timeout", "reward_workers", "saved_samples", "dump_every"),
    )
    to_fit: ClassVar[str] = "lower config.micro_batch, config.sample_batch or config.max_new_tokens"

    @property
    @abc.abstractmethod
    def _objectives(self) -> Sequence[Part]: ...

    @property
    def _parts(self) -> Sequence[Part]:
        return self._objectives

    @property
    def _needs(self) -> set[str]:
        return declarations.needed(self._parts)

    @property
    def _needs_reference(self) -> bool:
        return bool(self._needs & {"reference", "reference_logprob"})

    @property
    def _group_size(self) -> int:
        return 1

    @property
    def _sampled(self) -> dict[str, tuple[int, int]]:
        """The prompts and the group size of each use of the sampler."""
        return {"evaluate": (self.eval_problems, self.eval_samples)} if self.eval_problems else {}

    @property
    def _sequences(self) -> int:
        """In one update."""
        return self.prompts * self._group_size

    def __post_init__(self) -> None:
        declarations.check_together(self._parts)
        self._check_head()
        for one in declarations.within(self._parts):
            if self._group_size < (least := declarations.declared(one, "group_size", 1)):
                raise UserError(f"{one.name} needs a config.group_size of at least {least}.")

    def _check_head(self) -> None:
        name = type(self).__name__
        for one in self._objectives:
            if declarations.does(one, jobs.FITS_SCORES):
                raise UserError(
                    f"{one.name} trains a reward model: use RewardModelling, not {name}."
                )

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
        metrics = self._task.metrics(ledger.task_state) | ledger.logged | dict(metrics)
        logged: Metrics = {f"train/{name}": value for name, value in metrics.items()}
        logged |= {f"time/{phase}": seconds for phase, seconds in ledger.seconds.items()}
        logged["train/tokens"] = ledger.tokens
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

    @property
    def _placement(self) -> Placement:
        return self._placements[0]

    @functools.cached_property
    def _placements(self) -> tuple[Placement, Placement]:
        wishes = self.mesh(), self.sample_mesh()
        others = [
            frozen.shapes_of(source, name) for name, source in frozen.named(self._parts).items()
        ]
        return placing.choose(
            self._model.network,
            self._shapes,
            self._sequences,
            self.devices,
            *wishes,
            self.sampler_share,
            others,
        )

    @functools.cached_property
    def _skipped(self) -> collections.deque[bool]:
        return collections.deque(maxlen=_HOPELESS_STEPS)

    @functools.cached_property
    def _start(self) -> Start:
        return Start(self._model, self._shapes, self._policy, self._handover)

    @functools.cached_property
    def _shapes(self) -> adapters.Params:
        return jax.eval_shape(self._model.network.init, jax.random.key(0))

    @functools.cached_property
    def _model(self) -> LanguageModel:
        if (model := sources.checked(self.model, "config.model")).load_scorer:
            raise UserError("config.model is a reward model, which cannot write.")
        return model

    @functools.cached_property
    def _task(self) -> Task:
        return as_task(self.task, self.task.name)

    @functools.cached_property
    def _held_out(self) -> list[Problem]:
        return self._task.held_out(self.eval_problems) if self.eval_problems else []

    @functools.cached_property
    def _policy(self) -> Policy:
        automatic = "float32" if self.devices[0].platform == "cpu" else "bfloat16"
        dtype = automatic if self.dtype == "auto" else self.dtype
        lora = self.lora() if self.lora else None
        return Policy(
            self._model.network,
            lora,
            dtype,
            self.remat,
            self.micro_batch,
            self._placement,
            self.kernels,
        )

    @functools.cached_property
    def _workers(self) -> Workers:
        return Workers(self.reward_workers or min(os.cpu_count() or 1, 8), self.reward_timeout)

    @functools.cached_property
    def _checker(self) -> Scorer:
        return Scorer("correct", Part(rewards.correct, {"must_stop": False}), self._workers)

    @functools.cached_property
    def _handover(self) -> Handover:
        sampling = dataclasses.replace(self._policy, placement=self._placements[1])
        return Handover(self._policy, sampling)

    @functools.cached_property
    def _equipment(self) -> Equipment:
        decoder = Decoder(self._handover.sampler)
        return Equipment(
            encoder=Encoder(self._model, self.max_prompt_tokens, self.max_new_tokens),
            sampler=sampler.Sampler(decoder, self.max_new_tokens, self.sample_batch),
            rewards={},
            frozen={
                one: frozen.FrozenModel(name, one, self._policy)
                for name, one in frozen.named(self._parts).items()
            },
            group_size=self._group_size,
            temperature=1.0,
            waiting=(self.tool_timeout, self.tool_patience),
        )

    @functools.cached_property
    def _descent(self) -> Descent:
        return Descent(self.optimizer, self.max_grad_norm, large=True)

    @functools.cached_property
    def _learner(self) -> Learner:
        return Learner(
            self._policy, tuple(self._objectives), self._descent, self._equipment.temperature
        )
