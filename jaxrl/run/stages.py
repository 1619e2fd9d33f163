"""Stages: a config that stands in a slot of another is trained first, and its export fills it."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

import jaxrl
from jaxrl.errors import UserError
from jaxrl.run import folder as layout
from jaxrl.run import saved_config
from jaxrl.run.cache import cache_folder
from jaxrl.run.config import Config, map_stages
from jaxrl.run.parts import Part

if TYPE_CHECKING:
    from jaxrl.run.experiment import Experiment
    from jaxrl.run.results import Run

logger = logging.getLogger(__name__)

Train = Callable[[Config, Path, str], "Run"]


def build(config: Config, folder: Path, train: Train | None = None) -> "Experiment":
    """The experiment of the run in `folder`. `train` runs any stage that is not yet finished."""

    def fill(stage: Config, path: str) -> Part:
        copy = folder / layout.STAGES / path
        if train and not any(layout.committed_steps(folder / layout.CHECKPOINTS)):
            shutil.rmtree(copy, ignore_errors=True)  # it may be an abandoned config's
        if not copy.exists():
            if train is None:
                raise UserError(f"{copy} is missing. It holds the {path} that the run began with.")
            _link_tree(_finish(stage, path, train), copy)
        assert stage.slot and stage.slot.after_stage
        return stage.slot.after_stage(str(copy), stage)

    return map_stages(config.experiment, fill)()


def _finish(stage: Config, name: str, train: Train) -> Path:
    """Trains a stage in the cache, unless it is there already, and returns its export."""
    root = cache_folder() / "stages"
    root.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=root) as scratch,
        contextlib.closing(build(stage, Path(scratch), train)) as experiment,
    ):
        identity = [jaxrl.__version__, saved_config.describe(stage)[0], experiment.fingerprint()]
    folder = root / hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    export = folder / "export"
    with filelock.FileLock(folder.with_suffix(".lock")):  # runs that share a stage wait for it
        if export.exists():
            logger.info("Using the finished stage for config.%s in %s", name, folder)
        else:
            logger.info("Training the stage for config.%s, once, in %s", name, folder)
            train(stage, folder, f"{name} stage").export(export)
    return export


def _link_tree(source: Path, target: Path) -> None:
    """Gives the run its own copy, so that clearing the cache loses nothing."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial, copy_function=link)
    partial.rename(target)
