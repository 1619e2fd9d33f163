"""Saves and restores a run's state. The only module that knows Orbax.

A checkpoint is `STEP/arrays/` (Orbax), `STEP/records.npz`, and `STEP/commit.json`, which is written
last and holds checksums of the rest: Orbax itself loads a flipped bit without complaint.
"""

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


@dataclasses.dataclass
class Checkpoints:
    """The checkpoints in one folder. `fingerprint` names the inputs that they depend on."""

    folder: Path
    fingerprint: Mapping[str, str]

    def save(self, step: int, state: State, *, keep: int) -> None:
        """Returns once the checkpoint is whole, and only then prunes older ones."""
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
                writer.save(folder / "arrays", arrays)
            np.savez(folder / "records.npz", **extras)
            write_json(folder / COMMIT, commit)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            shutil.rmtree(folder, ignore_errors=True)
            raise UserError(
                f"Could not save step {step} in {self.folder}: {error}\n"
                "Earlier checkpoints are whole."
            ) from error
        for old in committed_steps(self.folder)[:-keep]:
            (self.folder / str(old) / COMMIT).unlink()  # first, so that half a deletion is ignored
            shutil.rmtree(self.folder / str(old))

    def restore(self, abstract: dict[str, Any], step: int | None = None) -> tuple[int, State]:
        """The checkpoint of `step`, or else the newest whole one, and its step."""
        steps = committed_steps(self.folder)
        if step is not None and step not in steps:
            raise UserError(f"{self.folder} has no checkpoint of step {step}. It has: {steps}.")
        for candidate in reversed(steps) if step is None else [step]:
            folder = self.folder / str(candidate)
            try:
                return candidate, self._read(folder, abstract)
            except UserError:
                raise
            except Exception as error:  # Orbax wraps its readers' errors in a bare Exception
                if isinstance(error, MemoryError | jax.errors.JaxRuntimeError):
                    raise
                logger.warning("The checkpoint %s is damaged: %.300s", folder, error)
        raise UserError(f"{self.folder} holds no whole checkpoint.")

    def set_aside_after(self, step: int) -> None:
        """Renames later checkpoints, which failed to load, so that new ones overwrite nothing."""
        for later in committed_steps(self.folder):
            if later > step:
                names = (self.folder / f"{later}.damaged{n or ''}" for n in itertools.count())
                (self.folder / str(later)).rename(next(n for n in names if not n.exists()))

    def _read(self, folder: Path, abstract: dict[str, Any]) -> State:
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
        for name in sorted({*target, *commit["arrays"]}):
            saved = commit["arrays"].get(name, {}).get("type")
            if saved != (wanted := _type(target[name]) if name in target else None):
                raise UserError(f"In {folder}, {name} is {saved}, but this config needs {wanted}.")
        with ocp.StandardCheckpointer() as reader:
            arrays = reader.restore(folder / "arrays", target)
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


def _type(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _summary(array: jax.Array) -> dict[str, Any]:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    data = np.ascontiguousarray(jax.random.key_data(array) if is_key else array)
    return {"type": _type(array), "crc32": zlib.crc32(data.reshape(-1).view(np.uint8).data)}
