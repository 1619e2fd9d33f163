"""D4RL's layout, in HDF5 or NPZ: one array for each field, with a row for each transition."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.data import episodes
from jaxrl.data.episodes import Episode
from jaxrl.errors import UserError, import_extra

logger = logging.getLogger(__name__)

_AFTER = "next_observations"
_FIELDS = ("observations", _AFTER, "actions", "rewards", "terminals", "timeouts")
_CHUNK = 2**24  # bytes of observations to compare at once


def is_named(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".h5", ".hdf5")


def read(path: Path, actions: bool) -> Iterator[Episode]:
    with _opened(path) as file:
        # An HDF5 array is read by the slice, but each look into an NPZ unpacks a whole array.
        fields = {name: file[name] for name in _FIELDS if name in file}
        needed = ["observations", *["actions"] * actions, "rewards", "terminals"]
        for name in needed + ["timeouts"] * (_AFTER not in fields):
            if name not in fields:
                raise UserError(f"{path} has no field {name!r}. It has: {', '.join(file)}.")
        count = len(reward := episodes.column(fields["rewards"], "rewards", str(path)))
        for name, array in fields.items():
            _require_rows(array, count, f"{path}: {name}")
        terminated, truncated = (
            episodes.flags(fields.get(name, np.zeros(count)), name, str(path))
            for name in ("terminals", "timeouts")
        )
        last = terminated | truncated | (np.arange(count) == count - 1)
        if _AFTER in fields:
            if (jumps := _breaks(fields, count) & ~last).any() and "timeouts" in fields:
                logger.warning(
                    "%s: at %d rows with no end flag, %s is not the next row's observation. "
                    "Episodes are cut there.",
                    *(path, jumps.sum(), _AFTER),
                )
            last |= jumps
        elif lost := np.sum(last & ~terminated):
            logger.warning(
                "%s has no %s, so the last step of each of %d cut episodes is left out.",
                *(path, _AFTER, lost),
            )
        for start, stop in itertools.pairwise([0, *np.flatnonzero(last) + 1]):
            ends = {"terminated": terminated[stop - 1], "truncated": truncated[stop - 1]}
            seen = _rows(fields["observations"], start, stop)
            if _AFTER in fields or ends["terminated"]:  # after which no target reads it
                final = _rows(fields.get(_AFTER, fields["observations"]), stop - 1, stop)
                seen = _followed(seen, final)
            elif (stop := stop - 1) == start:
                continue
            action = _rows(fields["actions"], start, stop) if actions else None
            yield Episode(observation=seen, action=action, reward=reward[start:stop], **ends)


def write(path: Path, given: Iterator[Episode]) -> None:
    if path.suffix.lower() == ".npz":
        each = list(map(_columns, given))
        columns: Any = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        with path.open("wb") as file:
            np.savez_compressed(file, **columns)
        return
    with import_extra("h5py", extra="hdf5").File(path, "w") as file:
        for name, rows in itertools.chain.from_iterable(_columns(one).items() for one in given):
            if name in file:
                file[name].resize(len(file[name]) + len(rows), axis=0)
                file[name][-len(rows) :] = rows
            else:
                file.create_dataset(name, data=rows, maxshape=(None, *rows.shape[1:]))


def _columns(one: Episode) -> dict[str, np.ndarray]:
    last, seen = np.arange(len(one)) == len(one) - 1, one.observation
    ends = last & one.terminated, last & one.truncated
    values = seen[:-1], seen[1:], one.action, one.reward.astype(float), *ends
    return {name: v for name, v in zip(_FIELDS, values, strict=True) if v is not None}


def _opened(path: Path) -> contextlib.AbstractContextManager[Any]:
    if path.suffix.lower() == ".npz":
        return np.load(path, allow_pickle=False)
    return import_extra("h5py", extra="hdf5").File(path, "r")


def _breaks(fields: Mapping[str, Any], count: int) -> np.ndarray:
    """The rows that do not lead to the next, as where a file has dropped its timeouts."""

    def vectors(name: str, start: int, stop: int) -> np.ndarray:
        return episodes.joined((_rows(fields[name], start, stop),))

    found = np.zeros(count, bool)
    width = max(_CHUNK // vectors(_AFTER, 0, 1).nbytes, 1) if count else 1
    for start in range(0, count - 1, width):
        stop = min(start + width, count - 1)
        reached, began = vectors(_AFTER, start, stop), vectors("observations", start + 1, stop + 1)
        if reached.shape != began.shape:
            raise ValueError(f"observations and {_AFTER} differ in shape")
        # One may be stored in more bits. A bad observation is refused later, with its episode.
        same = np.isclose(reached, began, rtol=1e-6, atol=0) | ~np.isfinite(began)
        found[start:stop] = ~same.all(axis=1)
    return found


def _require_rows(field: Any, count: int, where: str) -> None:
    if isinstance(field, Mapping):
        for name, own in field.items():
            _require_rows(own, count, f"{where}/{name}")
    elif len(field) != count:
        raise UserError(f"{where} has {len(field)} rows, but rewards has {count}.")


def _rows(field: Any, start: int, stop: int) -> Any:
    if isinstance(field, Mapping):
        return {name: _rows(own, start, stop) for name, own in field.items()}
    return field[start:stop]


def _followed(rows: Any, more: Any) -> Any:
    if isinstance(rows, Mapping):
        return {name: _followed(own, more[name]) for name, own in rows.items()}
    return np.concatenate([rows, more])
