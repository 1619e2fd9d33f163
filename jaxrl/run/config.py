"""A whole config: an experiment, its options, and the settings that the driver reads."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.errors import UserError, suggest
from jaxrl.run import meshes, options, parts
from jaxrl.run.parts import Count, Function, Natural, Part, Range, Slot


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What every config has. An interval of 0 means at the run's ends only."""

    seed: Annotated[int, Range(at_least=0, at_most=2**32 - 1)] = 0
    steps: Natural = 100
    eval_every: Natural = 0
    checkpoint_every: Natural = 0
    keep_checkpoints: Count = 2
    wandb: str | None = None  # a Weights & Biases project


SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))


@dataclasses.dataclass(frozen=True)
class Config:
    """A checked config. `slot` is where it stands, if it is a stage of another."""

    experiment: Part
    settings: Settings
    slot: Slot | None = None

    @property
    def seeds(self) -> int:
        return self.experiment.options.get("seeds", 1)

    @property
    def devices(self) -> int:
        """The fewest that one seed's meshes ask for."""
        given = self.experiment.options
        wishes = [given[name]() for name in ("mesh", "sample_mesh") if _is_mesh(given.get(name))]
        return meshes.fewest(wishes, given.get("sampler_share", 0) if len(wishes) == 2 else 0)


def _is_mesh(value: Any) -> bool:
    return isinstance(value, Part) and value.fn is meshes.mesh


def new_config(experiment: Function, /, **entries: Any) -> ConfigDict:
    """A config of `experiment` with every default filled in."""
    filled = dataclasses.asdict(Settings()) | parts.defaults(experiment) | entries
    return parts.node({"experiment": experiment} | filled)


def owner(experiment: Function, name: str, where: str) -> Function:
    """The function whose option a top-level key of a config is."""
    known = [*SETTINGS, *parts.keywords(experiment)]
    if name not in known:
        raise UserError(f"{where} has no option {name!r}. {suggest(name, known)}")
    return Settings if name in SETTINGS else experiment


def check(
    config: ConfigDict,
    slot: Slot | None = None,
    where: str = "config",
    *,
    horizon: int | None = None,
) -> Config:
    """Checks every name and type, loading nothing. Schedules span `horizon`, or else `steps`."""
    if not isinstance(config, ConfigDict) or not callable(config.get("experiment")):
        raise UserError(
            f"{where} must be a ConfigDict with an `experiment`, as jaxrl.load_config returns."
        )
    entries = dict(config.items())
    fn = entries.pop("experiment")
    given = {k: entries.pop(k) for k in list(entries) if owner(fn, k, where) is Settings}
    settings = Settings(**options.Checker({}, check).options(Settings, given, None, where))
    steps = settings.steps if horizon is None else horizon
    top = parts.defaults(fn) | entries | {"steps": steps, "seed": settings.seed}
    checker = options.Checker(top, check)
    return Config(Part(fn, checker.options(fn, entries, None, where)), settings, slot)


def map_stages(value: Any, fn: Callable[[Config, str], Any], path: str = "") -> Any:
    """Replaces each stage inside a checked value with `fn(stage, its dotted path)`."""
    if isinstance(value, Config):
        return fn(value, path.lstrip("."))
    if isinstance(value, Part):
        return dataclasses.replace(value, options=map_stages(value.options, fn, path))
    if isinstance(value, Mapping):
        return {k: map_stages(v, fn, f"{path}.{k}") for k, v in value.items()}
    if isinstance(value, list):
        return [map_stages(v, fn, f"{path}.{i}") for i, v in enumerate(value)]
    return value
