"""Saves and restores a run's state, each host its own shards. The only module that knows Orbax.

A checkpoint is `arrays/` (Orbax), `records.npz`, and `commit.json`, which is written last and holds
checksums of the rest: Orbax itself loads a flipped bit without complaint.
"""

import contextlib
import dataclasses
import io
import json
import logging
import re
import sys
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from jaxrl.errors import UserError, from_cause, is_passing
from jaxrl.run import checksums, files, hosts, records
from jaxrl.run.experiment import State
from jaxrl.run.shelf import COMMIT, Shelf

logger = logging.getLogger(__name__)

_ARRAYS, _RECORDS = "arrays", "records.npz"
_CLEARINGS = 10
_SMALL = 2**20  # bytes; larger files of Orbax's hold array data, which has its own checksums


class DamagedError(Exception):
    """A checkpoint is missing or cannot be trusted, so an earlier one should be tried."""


@dataclasses.dataclass
class Checkpoints:
    """The checkpoints in one folder. Every host makes the same calls.

    Attributes:
      fingerprint: names the inputs that they depend on.
      finite: the arrays, by name, that are not worth saving unless they are finite.
    """

    shelf: Shelf
    fingerprint: Mapping[str, str]
    finite: Collection[str] = ()

    def save(self, step: int, state: State) -> None:
        """Returns once the checkpoint is whole."""
        extras: dict[str, Any] = {}
        named = by_name(state.arrays)
        arrays = {name: _plain(array) for name, array in named.items()}
        sums, broken = _checksums(arrays, self.finite)
        if broken:
            raise UserError(f"Training diverged: {broken[0]} is not finite, so it was not saved.")
        commit = {
            "fingerprint": dict(self.fingerprint),
            "records": records.encode(state.records, extras),
            "arrays": {k: {"type": _type(v), "checksum": sums[k]} for k, v in named.items()},
        }
        place = None
        try:
            place = self.shelf.folder / hosts.lead(lambda: self.shelf.begin(step).name)
            # Weights hardly compress, and trying triples the time and takes a copy of them.
            handler = ocp.PyTreeCheckpointHandler(use_compression=False)
            with _without_echoes(), ocp.Checkpointer(handler) as writer:
                writer.save(place / _ARRAYS, _filled(arrays))
            hosts.lead(self._commit, place, commit, extras)
        except Exception as error:  # tensorstore reports a full disk as a ValueError
            if not (isinstance(error, OSError | ValueError) or is_passing(error)):
                raise
            if place and hosts.count() == 1:  # otherwise others may still be writing
                self._clear(place)
            raise from_cause(
                error,
                f"Could not save step {step} in {self.shelf.folder}: {_cause(error)}\n"
                "Earlier checkpoints are whole.",
            ) from error

    def restore(
        self, abstract: dict[str, Any], step: int | None = None, *, partial: bool = False
    ) -> tuple[int, State]:
        """The checkpoint of `step`, or else the newest whole one, and its step."""
        steps, folder = list(self.shelf.whole()), self.shelf.folder
        if step is not None and step not in steps:
            raise UserError(f"{folder} has no checkpoint of step {step}. It has: {steps}.")
        for candidate in reversed(steps) if step is None else [step]:
            with contextlib.suppress(DamagedError):
                return candidate, self.read(abstract, candidate, partial=partial)
        raise UserError(f"{folder} holds no whole checkpoint.")

    def read(self, abstract: dict[str, Any], step: int, *, partial: bool = False) -> State:
        """If `partial`, the checkpoint may hold more arrays than are asked for.

        An array with no sharding comes back on the host.
        """
        name = hosts.lead(lambda: getattr(self.shelf.whole().get(step), "name", None))
        place, target = self.shelf.folder / (name or str(step)), by_name(abstract)
        found: dict[str, Any] = {}

        def load() -> None:
            found["commit"] = commit = _read_commit(place)
            if hosts.leads():
                _check_files(place, commit["files"])
            self._check_fit(place, commit, target, partial)
            found["arrays"] = _read_arrays(place / _ARRAYS, target, partial)
            with np.load(io.BytesIO((place / _RECORDS).read_bytes())) as extras:
                found["records"] = records.decode(commit["records"], extras)

        faults = hosts.each(lambda: _fault_in(place, load)) if name else ["it is missing"]
        if not any(faults):
            sums, saved = _checksums(found["arrays"], ())[0], found["commit"]["arrays"]
            faults = [f"{k} fails its checksum" for k in sums if sums[k] != saved[k]["checksum"]]
        if fault := next(filter(None, faults), None):
            logger.warning("The checkpoint %s is damaged: %s", place, fault)
            raise DamagedError(f"{place}: {fault}")
        leaves = (_typed(found["arrays"][name], leaf) for name, leaf in target.items())
        return State(jax.tree.unflatten(jax.tree.structure(abstract), leaves), found["records"])

    def _clear(self, place: Path) -> None:
        """Writes under way can bring it back. What outlasts this, the next start clears."""
        for _ in range(_CLEARINGS):
            with contextlib.suppress(Exception):
                self.shelf.discard(place)
            time.sleep(0.3)
            if files.is_remote(place) or not place.exists():
                return

    def _commit(self, place: Path, commit: dict[str, Any], extras: dict[str, Any]) -> None:
        np.savez(buffer := io.BytesIO(), **extras)
        files.write_bytes(place / _RECORDS, buffer.getvalue())
        commit = commit | {"files": {name: _summary(place, name) for name in files.within(place)}}
        files.write_json(place / COMMIT, commit | {"crc32": _crc(commit)})
        self.shelf.finish(place)

    def _check_fit(self, place: Path, commit: Any, target: dict[str, Any], partial: bool) -> None:
        for name, digest in self.fingerprint.items():
            if commit["fingerprint"].get(name, digest) != digest:
                raise UserError(
                    f"The {name} changed since {place} was saved. "
                    "Put back what the run was trained with, or start again in another --workdir."
                )
        for name in sorted(target if partial else {*target, *commit["arrays"]}):
            saved = commit["arrays"].get(name, {}).get("type")
            if saved != (wanted := _type(target[name]) if name in target else None):
                raise UserError(f"In {place}, {name} is {saved}, but this config needs {wanted}.")


def by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


@contextlib.contextmanager
def _without_echoes() -> Iterator[None]:
    """After a failed save, each write that was under way would print a traceback of its own."""
    usual = sys.unraisablehook
    sys.unraisablehook = lambda e: None if "Event loop is closed" in str(e.exc_value) else usual(e)
    logging.getLogger("absl").addFilter(_is_no_echo)
    yield
    # Only after success, since they come late.
    sys.unraisablehook = usual
    logging.getLogger("absl").removeFilter(_is_no_echo)


def _is_no_echo(record: logging.LogRecord) -> bool:
    return not (record.exc_info and "orbax" in record.pathname)


def _read_commit(place: Path) -> dict[str, Any]:
    try:
        commit = json.loads((place / COMMIT).read_bytes())
    except ValueError as error:
        raise OSError(f"{COMMIT} is not JSON: {error}") from error
    if commit.pop("crc32", None) != _crc(commit):
        raise OSError(f"{COMMIT} fails its checksum")
    return commit


def _check_files(place: Path, listed: Mapping[str, Any]) -> None:
    present = {*files.within(place), *files.names(place)} - {COMMIT, _ARRAYS}
    for name in sorted({*present, *listed}):
        if name not in listed or name not in present:
            raise OSError(f"{name} {'is missing' if name in listed else 'does not belong in it'}")
        if (found := _summary(place, name)) != listed[name]:
            size, was = found["bytes"], listed[name]["bytes"]
            fault = "fails its checksum" if size == was else f"has {size} bytes, not {was}"
            raise OSError(f"{name} {fault}")


def _read_arrays(folder: Path, target: dict[str, Any], partial: bool) -> dict[str, Any]:
    def how(leaf: Any) -> Any:
        if leaf.sharding is None:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=leaf.sharding)

    plain = {
        k: jax.eval_shape(jax.random.key_data, v) if _is_key(v) else v for k, v in target.items()
    }
    arrays: dict[str, Any] = {k: np.zeros(v.shape, v.dtype) for k, v in plain.items() if not v.size}
    if filled := _filled(plain):
        request = ocp.args.PyTreeRestore(filled, jax.tree.map(how, filled), partial_restore=partial)
        # Without a `Checkpointer`, whose barrier a host that has failed would never reach.
        with contextlib.closing(ocp.PyTreeCheckpointHandler()) as reader:
            arrays |= reader.restore(epath.Path(folder), args=request)
    return arrays


def _fault_in(place: Path, load: Any) -> str | None:
    try:
        load()
    except (UserError, MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # Orbax wraps its readers' errors in a bare Exception
        if is_passing(error) or re.search(
            "Permission denied|PERMISSION_DENIED|Forbidden", str(error)
        ):
            raise from_cause(error, f"Cannot read {place}: {_cause(error)}") from error
        return f"{error!s:.300}" or repr(error)
    return None


def _checksums(arrays: dict[str, Any], finite: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Each array's checksum, and those of `finite` that are not."""
    sums, broken = dict.fromkeys(arrays, 0), []
    for name, array in arrays.items():
        for piece, corner in checksums.own_pieces(array):
            sums[name] += checksums.of_piece(piece, corner)
            if name in finite and not np.isfinite(piece).all():
                broken.append(name)
    everyone = hosts.gather((sums, broken))
    totals = {name: sum(own[name] for own, _ in everyone) % checksums.MODULUS for name in arrays}
    return {k: f"{v:016x}" for k, v in totals.items()}, [k for _, own in everyone for k in own]


def _plain(array: Any) -> Any:
    """Keys as their bits. What each of several hosts holds for itself, only the leader writes."""
    array = jax.random.key_data(array) if _is_key(array) else array
    is_own = not isinstance(array, jax.Array) or (hosts.count() > 1 and array.is_fully_addressable)
    return np.asarray(array) if is_own else array


def _typed(array: Any, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(array, dtype=like.dtype)
    return array if array.size or like.sharding is None else jax.device_put(array, like.sharding)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _filled(arrays: dict[str, Any]) -> dict[str, Any]:
    """Orbax refuses empty arrays, which their types describe in full."""
    return {name: array for name, array in arrays.items() if array.size}


def _type(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _summary(place: Path, name: str) -> dict[str, int]:
    size = files.size(place / name)
    if size > _SMALL and name != _RECORDS:
        return {"bytes": size}
    return {"bytes": size, "crc32": zlib.crc32((place / name).read_bytes())}


def _crc(commit: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(commit).encode())


def _cause(error: Exception) -> str:
    """Tensorstore buries it in a page of source locations."""
    full = "No space left on device" in str(error) or "quota exceeded" in str(error)
    return "the disk is full." if full else str(error).partition(" [")[0]
