"""Episodes on disk: tells the formats apart. Each has a module of its own."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl.data.episodes import Episode, checked
from jaxrl.data.formats import flat, minari, rlds
from jaxrl.errors import UserError, is_passing
from jaxrl.run import files

MINARI = "minari:"
EXPORTED = "episodes.npz"  # in a run's export


def read_episodes(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    observation: str | None = None,
    actions: bool = True,
    last_step_acts: bool = False,
) -> Iterator[Episode]:
    """The episodes of an RLDS or Minari folder, of `minari:ID`, or of an HDF5 or NPZ file.

    Args:
      path: local, or in a `gs://` bucket, from which it is downloaded.
      split: of RLDS data. By default it is `train`, or the only one.
      observation: the key to keep, of observations that are dicts. By default all are joined.
      actions: whether to read them, and insist on them.
      last_step_acts: for RLDS data whose last steps, against the standard, hold a real action and
        reward. Each becomes a transition that leaves the observation as it is.
    """
    source, number = os.fspath(path), 0
    try:
        for one in _read(source, split, actions, last_step_acts):
            where = f"{source}, episode {number}"
            yield checked(one.replace(observation=_entry(one, observation, where)), where)
            number += 1
    except Exception as error:  # each library has its own kinds, for a damaged file
        if isinstance(error, UserError | MemoryError) or is_passing(error):
            raise
        raise UserError(f"Cannot read {source}, at episode {number}: {error!r:.300}") from error
    if not number:
        raise UserError(f"{source} holds no episode.")


def write_episodes(path: str | os.PathLike[str], episodes: Iterable[Episode]) -> Path:
    """Writes a new `.npz`, `.hdf5` or `.h5` file, or else a new folder of RLDS in ArrayRecord."""
    target = files.locate(path)
    with files.reaching(target, "write"):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UserError(f"{target} already exists. Write to a new place.")
        if beside := None if files.is_remote(target) else target.parent:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=beside, prefix=".episodes") as scratch:
            whole = Path(scratch) / target.name
            (flat if flat.is_named(whole) else rlds).write(whole, _alike(episodes))
            files.copy(whole, target) if beside is None else whole.replace(target)
    return target


def extras(source: str) -> set[str]:
    """Those that reading it takes. A folder in a bucket is not looked into: it may need either."""
    path = Path(source)
    if source.startswith(MINARI) or path.name == minari.FILE:
        return {"minari"}
    if flat.is_named(path):
        return set() if path.suffix.lower() == ".npz" else {"hdf5"}
    if files.is_remote(source):
        return {"minari", "tfds"}
    return {minari: {"minari"}, rlds: {"tfds"}, flat: set()}[_find(source)[0]]


def _read(source: str, split: str | None, actions: bool, last_step_acts: bool) -> Iterator[Episode]:
    kind, place = _find(source)
    if kind is rlds:
        return rlds.read(place, split, actions, last_step_acts)
    if split or last_step_acts:
        raise UserError(f"split and last_step_acts are for RLDS data, which {source} is not.")
    return kind.read(place, actions)


def _find(source: str) -> tuple[ModuleType, Any]:
    """The format's module, and what it reads."""
    if source.startswith(MINARI):
        return minari, source.removeprefix(MINARI)
    if not (path := files.on_disk(source)).exists():
        raise UserError(f"There is no dataset {source}.")
    for kind in (minari, rlds):
        if folder := kind.find(path):
            return kind, folder
    if (file := path / EXPORTED if path.is_dir() else path).is_file() and flat.is_named(file):
        return flat, file
    raise UserError(
        f"{source} is not an RLDS or Minari folder, nor an .hdf5, .h5 or .npz file. "
        "To record a run's episodes, use `jaxrl collect`."
    )


def _entry(episode: Episode, key: str | None, where: str) -> object:
    found: object = episode.observation
    for name in key.split("/") if key else ():
        if not isinstance(found, dict) or name not in found:
            known = ", ".join(found) if isinstance(found, dict) else "none"
            raise UserError(f"{where}: the observation has no key {name!r}. It has: {known}.")
        found = found[name]
    return found


def _alike(episodes: Iterable[Episode]) -> Iterator[Episode]:
    def form(one: Episode) -> dict[str, object]:
        arrays = {"observation": one.observation, "action": one.action}
        return {k: v is not None and f"{v.dtype}{list(v.shape[1:])}" for k, v in arrays.items()}

    each = (checked(one, f"Episode {number}") for number, one in enumerate(episodes))
    if (first := next(each, None)) is None:
        raise UserError("There is no episode to write.")
    for number, one in enumerate(itertools.chain([first], each)):
        if one.weight != 1:
            raise UserError(f"Episode {number} has a weight, which no format stores.")
        for name, own in form(one).items():
            if own != (usual := form(first)[name]):
                raise UserError(f"Episode {number}: {name} is {own}, but was {usual} before.")
        yield one
