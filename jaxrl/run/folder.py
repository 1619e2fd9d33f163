"""A run's folder: what is in it, who may write to it, and which configs may resume it."""

import contextlib
import datetime
import importlib.metadata
import logging
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.errors import UserError
from jaxrl.run import files, hosts, locks, saved_config
from jaxrl.run.config import Config
from jaxrl.run.files import read_json, write_json
from jaxrl.run.shelf import Shelf

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG, MANIFEST, METRICS = "config.json", "manifest.json", "metrics.jsonl"
CHECKPOINTS, CODE, STAGES = "checkpoints", "code", "stages"
EPISODE = "episode.gif"
LAUNCHED_COMMIT = "JAXRL_COMMIT"
_SHARING_SECONDS = 10
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
_FREE_TO_CHANGE = {"steps", "eval_every", "checkpoint_every", "keep_checkpoints", "wandb"}


def shelf(folder: Path) -> Shelf:
    return Shelf(folder / CHECKPOINTS)


def has_trained(folder: Path) -> bool:
    return bool(shelf(folder).whole())


def seed_folders(folder: Path) -> dict[int, Path]:
    """The run folder of each seed, if the run has several."""
    config = read_json(folder / CONFIG)
    seeds = range(config["seed"], config["seed"] + config.get("seeds", 1))
    return {seed: folder / f"seed_{seed}" for seed in seeds if len(seeds) > 1}


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        within = folder.glob(f"*/seed_*/{MANIFEST}") if isinstance(folder, Path) else ()
        inner = min(within, default=None)
        hint = f" For a sweep, name one of its runs, such as {inner.parent}." if inner else ""
        raise UserError(f"{folder} is not a run folder: it has no {MANIFEST}.{hint}")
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
def claim(folder: Path) -> Iterator[locks.Check]:
    """Holds a folder for one run. Of several hosts, the leader does."""
    with contextlib.ExitStack() as stack:
        held: list[locks.Check] = []

        def take() -> None:
            with files.reaching(folder, "train in"):
                _check_usable(folder)
            held.append(stack.enter_context(locks.hold(folder)))

        hosts.lead(take)
        yield held[0] if held else lambda: None


def check_shared(folder: Path) -> None:
    """With a disk each, hosts would save checkpoints that none of them could read."""

    def sees(text: bytes) -> bool:
        for _ in range(_SHARING_SECONDS):  # a network disk may show a new file late
            with contextlib.suppress(OSError):
                if (folder / MANIFEST).read_bytes() == text:
                    return True
            time.sleep(1)
        return False

    if hosts.count() > 1:
        text = hosts.lead((folder / MANIFEST).read_bytes)
        if not all(seen := hosts.gather(sees(text))):
            raise UserError(
                f"Host {seen.index(False)} does not see the run in {folder}. "
                "Choose a --workdir on gs:// or on a disk that all hosts share."
            )


def _check_usable(folder: Path) -> None:
    if (folder.parent / MANIFEST).exists() and folder in seed_folders(folder.parent).values():
        raise UserError(
            f"{folder} is one seed of {folder.parent}. Resume that, or copy this seed elsewhere."
        )
    try:
        if files.names(folder):
            read_manifest(folder)
    except UserError as error:
        raise UserError(f"{error} Choose a new or empty --workdir.") from None


def check_resumable(folder: Path, config: Config) -> None:
    """Refuses a config that would make the rest of the run another experiment."""
    free = _FREE_TO_CHANGE | set(getattr(config.experiment.fn, "free_to_change", ()))
    described = saved_config.describe(config)[0]
    saved = saved_config.with_later_options(read_json(folder / CONFIG), described, config)
    changes = []
    for path, old, new in saved_config.differences(saved, described):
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
    described, sources = saved_config.describe(config)
    for name, data in sources.items():
        files.write_bytes(folder / CODE / name, data)
    write_json(folder / CONFIG, described)


def _manifest() -> dict[str, Any]:
    import jax  # not at the top: reading a run needs no JAX

    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "packages": {"python": platform.python_version(), "jaxrl": jaxrl.__version__} | versions,
        "commit": commit(),
        "hardware": {
            "system": platform.platform(),
            "hosts": hosts.count(),
            "processor": _processor(),
            "cores": os.cpu_count(),
            "devices": [device.device_kind for device in jax.devices()],
        },
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor()


def commit() -> str | None:
    """The commit of jaxrl itself, when it runs from a clone."""
    root = Path(jaxrl.__file__).parents[1]
    if not (root / ".git").exists():
        return os.environ.get(LAUNCHED_COMMIT)
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
