"""Stages: a config that stands in a slot of another is trained first, and its export fills it."""

import contextlib
import hashlib
import json
import logging
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

import jaxrl
from jaxrl.errors import UserError
from jaxrl.run import files, hosts, saved_config
from jaxrl.run import folder as layout
from jaxrl.run.cache import cache_folder
from jaxrl.run.config import Config, map_stages
from jaxrl.run.parts import Part

if TYPE_CHECKING:
    from jaxrl.run.experiment import Experiment
    from jaxrl.run.results import Run

logger = logging.getLogger(__name__)

Train = Callable[[Config, Path, str], "Run"]


def build(
    config: Config, folder: Path, train: Train | None = None, home: Path | None = None
) -> "Experiment":
    """The experiment of the run in `folder`. `train` runs any unfinished stage, under `home`."""

    def fill(stage: Config, path: str) -> Part:
        assert stage.slot and stage.slot.after_stage
        if stage.seeds > 1:
            raise UserError(f"config.{path} is a stage, which has one seed, not {stage.seeds}.")
        copy = folder / layout.STAGES / path
        unread = stage.slot.after_stage(str(copy), stage)  # which refuses an unfit stage early
        if stage.slot.for_training and not train:
            return unread
        # Until a step is saved, any copy may be cut short, or an abandoned config's.
        if train and hosts.lead(lambda: not (layout.has_trained(folder) and copy.exists())):
            export = _finish(stage, path, train, home or _home(folder))
            hosts.lead(_replace, export, copy)
        if not copy.exists():
            raise UserError(f"{copy} is missing. It holds the {path} that the run began with.")
        return stage.slot.after_stage(str(files.on_disk(copy)), stage)

    return map_stages(config.experiment, fill)()


class Untrained(str):
    """In place of a stage's export folder, where only its shapes are wanted."""


def unbuilt(config: Config) -> "Experiment":
    """The experiment, with no weights for its stages."""

    def fill(stage: Config, path: str) -> Part:
        assert stage.slot and stage.slot.after_stage
        return stage.slot.after_stage(Untrained(path), stage)

    return map_stages(config.experiment, fill)()


def _home(run: Path) -> Path:
    """Hosts share no cache, and a machine that writes to a bucket may not be there for long."""
    apart = hosts.count() > 1 or files.is_remote(run)
    return (run if apart else cache_folder()) / layout.STAGES


def _finish(stage: Config, name: str, train: Train, home: Path) -> Path:
    """Trains a stage, unless its export is in the leader's cache already, and returns that."""
    root = cache_folder() / layout.STAGES
    root.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(build(stage, scratch := _scratch(home), train, home)) as experiment:
        identity = [jaxrl.__version__, saved_config.describe(stage)[0], experiment.fingerprint()]
    hosts.lead(files.remove, scratch)
    digest = hosts.lead(
        lambda: hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    )
    export = root / digest / "export"
    with contextlib.ExitStack() as stack:
        if hosts.leads():  # runs that share a stage wait for it
            stack.enter_context(filelock.FileLock(root / f"{digest}.lock"))
        if hosts.lead(export.exists):
            logger.info("Using the finished stage for config.%s in %s", name, export.parent)
        else:
            logger.info("Training the stage for config.%s, once, in %s", name, home / digest)
            train(stage, home / digest, f"{name} stage").export(export)
    return export


def _scratch(home: Path) -> Path:
    """For the stages of a stage."""
    return home / hosts.lead(lambda: f".{uuid.uuid4().hex}")


def _replace(export: Path, copy: Path) -> None:
    """Gives the run its own copy, so that clearing the cache loses nothing."""
    files.remove(copy)
    files.copy(export, copy)
