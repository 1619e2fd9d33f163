"""The options that every language run has, and what is built from them."""

import abc
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import jax

from jaxrl.errors import UserError
from jaxrl.kernels.implementations import Impl
from jaxrl.language import (
    declarations,
    frozen,
    jobs,
    objectives,
    placing,
    sampler,
)
from jaxrl.language.decoding import Decoder
from jaxrl.language.encoder import Encoder
from jaxrl.language.handover import Handover
from jaxrl.language.learner import Learner
from jaxrl.language.ledger import Equipment
from jaxrl.language.policy import Policy
from jaxrl.language.start import Start
from jaxrl.models import adapters, sources
from jaxrl.models.language_model import LanguageModel
from jaxrl.models.placement import Placement
from jaxrl.run import meshes
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.experiment import Experiment
from jaxrl.run.parts import Count, Natural, NonNegative, Part, Positive, Range, Slot
from jaxrl.tasks import rewards
from jaxrl.tasks.catalogue import TaskPart
from jaxrl.tasks.problems import Problem, Task
from jaxrl.tasks.rows import as_task
from jaxrl.tasks.scoring import Scorer
from jaxrl.tasks.workers import Workers

Objective = Annotated[Part, Slot(objectives.__name__, inputs=("batch",))]
Seconds = Annotated[float, Range(above=0, at_most=1e6)]
Adapter = Annotated[Part, Slot(adapters.__name__)]


def as_default(fn: Any) -> Any:
    """A function, which checking a config turns into the part or list that the field holds."""
    return fn


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Setting(Experiment):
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
    def _sampler_share(self) -> float:
        return 0.0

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
            self._sampler_share,
            others,
        )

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
