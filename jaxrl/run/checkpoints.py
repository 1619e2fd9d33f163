"""Saves and restores a run's state. The only module that knows Orbax.

A checkpoint is `STEP/arrays/` (Orbax), `STEP/records.npz`, and `STEP/commit.json`, which is written
last and holds checksums of the rest: Orbax itself loads a flipped bit without complaint.
"""

import contextlib
import dataclasses
import itertools
import json
import logging
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxrl.errors import UserError
from jaxrl.run import records
from jaxrl.run.experiment import State
from jaxrl.run.folder import COMMIT, committed_steps, write_json

logger = logging.getLogger(__name__)


class DamagedError(Exception):
    """A checkpoint is missing or cannot be trusted, so an earlier one should be tried."""


@dataclasses.dataclass
class Checkpoints:
    """The checkpoints in one folder. `fingerprint` names the inputs that they depend on."""

    folder: Path
    fingerprint: Mapping[str, str]

    def save(self, step: int, state: State) -> None:
        """Returns once the checkpoint is whole."""
        folder = self.folder / str(step)
        extras: dict[str, Any] = {}
        arrays = _by_name(state.arrays)
        commit = {
            "fingerprint": dict(self.fingerprint),
            "records": records.encode(state.records, extras),
            "arrays": {name: _summary(array) for name, array in arrays.items()},
        }
        try:
            if folder.exists():  # an interrupted save; `set_aside_after` took any committed one
                shutil.rmtree(folder)
            folder.mkdir(parents=True)
            # Weights hardly compress, and trying triples the time and takes a copy of them.
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False)) as writer:
                writer.save(folder / "arrays", _filled(arrays))
            np.savez(folder / "records.npz", **extras)
            write_json(folder / COMMIT, commit)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            shutil.rmtree(folder, ignore_errors=True)
            raise UserError(
                f"Could not save step {step} in {self.folder}: {error}\n"
                "Earlier checkpoints are whole."
            ) from error

    def prune(self, keep: int) -> None:
        for old in committed_steps(self.folder)[:-keep]:
            (self.folder / str(old) / COMMIT).unlink()  # first, so that half a deletion is ignored
            shutil.rmtree(self.folder / str(old))

    def restore(
        self, abstract: dict[str, Any], step: int | None = None, *, partial: bool = False
    ) -> tuple[int, State]:
        """The checkpoint of `step`, or else the newest whole one, and its step."""
        steps = committed_steps(self.folder)
        if step is not None and step not in steps:
            raise UserError(f"{self.folder} has no checkpoint of step {step}. It has: {steps}.")
        for candidate in reversed(steps) if step is None else [step]:
            with contextlib.suppress(DamagedError):
                return candidate, self.read(abstract, candidate, partial=partial)
        raise UserError(f"{self.folder} holds no whole checkpoint.")

    def read(self, abstract: dict[str, Any], step: int, *, partial: bool = False) -> State:
        """If `partial`, the checkpoint may hold more arrays than are asked for."""
        folder = self.folder / str(step)
        try:
            return self._read(folder, abstract, partial)
        except (UserError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # Orbax wraps its readers' errors in a bare Exception
            logger.warning("The checkpoint %s is damaged: %.300s", folder, error)
            raise DamagedError from error

    def set_aside_after(self, step: int) -> None:
        """Renames later checkpoints, which cannot be resumed, so that none is overwritten."""
        for later in committed_steps(self.folder):
            if later > step:
                names = (self.folder / f"{later}.damaged{n or ''}" for n in itertools.count())
                (self.folder / str(later)).rename(next(n for n in names if not n.exists()))

    def _read(self, folder: Path, abstract: dict[str, Any], partial: bool) -> State:
        commit = json.loads((folder / COMMIT).read_text())
        for name, digest in self.fingerprint.items():
            if commit["fingerprint"].get(name, digest) != digest:
                raise UserError(
                    f"The {name} changed since {folder} was saved. "
                    "Put back what the run was trained with, or start again in another --workdir."
                )
        here = jax.device_put(0, jax.local_devices()[0]).sharding
        target = {
            name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding or here)
            for name, leaf in _by_name(abstract).items()
        }
        for name in sorted(target if partial else {*target, *commit["arrays"]}):
            saved = commit["arrays"].get(name, {}).get("type")
            if saved != (wanted := _type(target[name]) if name in target else None):
                raise UserError(f"In {folder}, {name} is {saved}, but this config needs {wanted}.")
        arrays = {
            name: jax.device_put(np.zeros(leaf.shape, leaf.dtype), leaf.sharding)
            for name, leaf in target.items()
            if not leaf.size
        }
        if filled := _filled(target):
            places = ocp.checkpoint_utils.construct_restore_args(filled)
            request = ocp.args.PyTreeRestore(filled, places, partial_restore=partial)
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
                arrays |= reader.restore(folder / "arrays", args=request)
        for name, array in arrays.items():
            if _summary(array) != commit["arrays"][name]:
                raise OSError(f"{name} fails its checksum")
        with zipfile.ZipFile(folder / "records.npz") as archive:
            if archive.testzip():
                raise OSError("records.npz fails its checksum")
        with np.load(folder / "records.npz") as extras:
            host = records.decode(commit["records"], extras)
        return State(
            jax.tree.unflatten(jax.tree.structure(abstract), map(arrays.get, target)), host
        )


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _filled(arrays: dict[str, Any]) -> dict[str, Any]:
    """Orbax refuses empty arrays, which their types describe in full."""
    return {name: array for name, array in arrays.items() if array.size}


def _type(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _summary(array: jax.Array) -> dict[str, Any]:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    data = np.ascontiguousarray(jax.random.key_data(array) if is_key else array)
    return {"type": _type(array), "crc32": zlib.crc32(data.reshape(-1).view(np.uint8).data)}
