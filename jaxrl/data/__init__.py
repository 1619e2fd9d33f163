"""Experience: replay on the device, and episodes on disk."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.data import datasets, replay
    from jaxrl.data.episodes import Episode
    from jaxrl.data.formats import read_episodes, write_episodes

__all__ = ["Episode", "datasets", "read_episodes", "replay", "write_episodes"]

_HOMES = {"Episode": "episodes", "read_episodes": "formats", "write_episodes": "formats"}


def __getattr__(name: str) -> Any:
    """Lazily, since reward workers read `tables` and must not import JAX."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
