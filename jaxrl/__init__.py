"""Reinforcement-learning research in JAX. Exports are lazy, so importing this is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import (
        analysis,
        control,
        data,
        envs,
        kernels,
        language,
        models,
        ops,
        papers,
        schedules,
        tasks,
    )
    from jaxrl.configs import load_config
    from jaxrl.errors import UserError
    from jaxrl.papers.claims import Claim
    from jaxrl.run.config import new_config
    from jaxrl.run.driver import train
    from jaxrl.run.meshes import mesh
    from jaxrl.run.parts import Coefficient, part
    from jaxrl.run.results import Run, open_run
    from jaxrl.studies.reproduction import reproduce
    from jaxrl.studies.sweeps import sweep
    from jaxrl.studies.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "Claim",
    "Coefficient",
    "Run",
    "UserError",
    "analysis",
    "control",
    "data",
    "envs",
    "kernels",
    "language",
    "load_config",
    "mesh",
    "models",
    "new_config",
    "open_run",
    "ops",
    "papers",
    "part",
    "reproduce",
    "schedules",
    "sweep",
    "tasks",
    "train",
    "tune",
]

_HOMES = {
    "Claim": "papers.claims",
    "Coefficient": "run.parts",
    "Run": "run.results",
    "UserError": "errors",
    "load_config": "configs",
    "mesh": "run.meshes",
    "new_config": "run.config",
    "open_run": "run.results",
    "part": "run.parts",
    "reproduce": "studies.reproduction",
    "sweep": "studies.sweeps",
    "train": "run.driver",
    "tune": "studies.tuning",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrl.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxrl.{name}")
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
