"""Minari's datasets, through Minari."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.data.episodes import Episode
from jaxrl.errors import UserError, import_extra

FILE = "main_data.hdf5"


def find(path: Path) -> Path | None:
    """The dataset's `data` folder, from itself, its parent or its HDF5 file."""
    places = [path.parent] if path.name == FILE else [path, path / "data"]
    found = (place for place in places if (place / "metadata.json").is_file())
    return next((place for place in found if not (place / "dataset_info.json").exists()), None)


def read(source: Path | str, actions: bool) -> Iterator[Episode]:
    """From a `data` folder, or from the id of a dataset on this machine."""
    minari = import_extra("minari", extra="minari")
    try:
        whole = (minari.MinariDataset if isinstance(source, Path) else minari.load_dataset)(source)
    except FileNotFoundError as error:
        if isinstance(source, Path):
            raise
        raise UserError(f"Minari has no {source} here. Run: minari download {source}") from error
    for one in whole.iterate_episodes():
        yield Episode(
            observation=_numbers(one.observations, whole.observation_space),
            action=one.actions if actions else None,
            reward=one.rewards,
            terminated=one.terminations,
            truncated=one.truncations,
        )


def _numbers(seen: Any, space: Any) -> Any:
    """As a Gymnasium environment is shown to an agent, with choices one-hot. Text is left out."""
    spaces = import_extra("gymnasium", extra="minari").spaces
    if isinstance(space, spaces.Dict):
        kept = [key for key in space if not isinstance(space[key], spaces.Text)]
        return {key: _numbers(seen[key], space[key]) for key in kept}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_numbers, seen, space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.stack([spaces.flatten(space, step) for step in seen])
    return seen
