"""A run's folder: what is in it, who may write to it, and which configs may resume it."""

import contextlib
import datetime
import importlib.metadata
import json
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

import jaxrl
from jaxrl.errors import UserError
from jaxrl.run import saved_config
from jaxrl.run.config import Config

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG, MANIFEST, METRICS = "config.json", "manifest.json", "metrics.jsonl"
CHECKPOINTS, CODE, STAGES, COMMIT = "checkpoints", "code", "stages", "commit.json"
_LOCK = ".lock"
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
_FREE_TO_CHANGE = {"steps", "eval_every", "checkpoint_every", "keep_checkpoints"}


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise UserError(f"{path}: only local folders are supported.")
    return Path(path).expanduser().resolve()


def write_json(path: Path, value: Any) -> None:
    """Leaves either the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w") as file:
        file.write(json.dumps(value, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def committed_steps(checkpoints: Path) -> list[int]:
    names = (commit.parent.name for commit in checkpoints.glob(f"*/{COMMIT}"))
    return sorted(int(name) for name in names if name.isdecimal())


def seed_folders(folder: Path) -> dict[int, Path]:
    """The run folder of each seed, if the run has several."""
    config = read_json(folder / CONFIG)
    seeds = range(config["seed"], config["seed"] + config.get("seeds", 1))
    return {seed: folder / f"seed_{seed}" for seed in seeds if len(seeds) > 1}


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        raise UserError(f"{folder} is not a run folder: its {MANIFEST} is not jaxrl's.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format {manifest['format_version']}, and this jaxrl reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxrl."
        )
    return manifest


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Holds a folder for one writer. The lock ends with its process, however that ends."""
    if (folder.parent / MANIFEST).exists() and folder in seed_folders(folder.parent).values():
        raise UserError(
            f"{folder} is one seed of {folder.parent}. Resume that, or copy this seed elsewhere."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            read_manifest(folder)
        lock = filelock.FileLock(folder / _LOCK)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    except OSError as error:
        raise UserError(f"Cannot use {folder} as a run folder: {error}") from error
    except UserError as error:
        raise UserError(f"{error} Choose a new or empty --workdir.") from None
    try:
        yield
    finally:
        lock.release()


def check_resumable(folder: Path, config: Config) -> None:
    """Refuses a config that would make the rest of the run another experiment."""
    free = _FREE_TO_CHANGE | set(getattr(config.experiment.fn, "free_to_change", ()))
    described = saved_config.describe(config)[0]
    changes = []
    for path, old, new in saved_config.differences(read_json(folder / CONFIG), described):
        if path.endswith(saved_config.CODE):
            place = path.rpartition(".")[0]
            logger.warning("The code of %s may have changed. The run keeps both versions.", place)
        elif path.removeprefix("config.").partition(".")[0] not in free:
            changes.append(f"  {path}: was {old!r}, now {new!r}")
    if changes:
        raise UserError(
            f"{folder} holds a run with another config:\n" + "\n".join(changes) + "\n"
            "Undo that to resume it, or start a new run with another --workdir."
        )


def write_description(folder: Path, config: Config, *, resuming: bool) -> None:
    """Saves the config and its code, and for a new run the manifest."""
    if not resuming:
        write_json(folder / MANIFEST, _manifest() | {"horizon": config.settings.steps})
    described, files = saved_config.describe(config)
    for name, data in files.items():
        (folder / CODE / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / CODE / name).write_bytes(data)
    write_json(folder / CONFIG, described)


def _manifest() -> dict[str, Any]:
    import jax  # not at the top: reading a run needs no JAX

    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "packages": {"python": platform.python_version(), "jaxrl": jaxrl.__version__} | versions,
        "commit": _commit(),
        "hardware": {
            "system": platform.platform(),
            "cores": os.cpu_count(),
            "devices": [device.device_kind for device in jax.devices()],
        },
    }


def _commit() -> str | None:
    """The commit of jaxrl itself, when it runs from a clone."""
    root = Path(jaxrl.__file__).parents[1]
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
