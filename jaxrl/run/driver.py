"""Starts or resumes a run."""

import contextlib
import logging
import os
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.run import failures, files, hosts, logs, memory, meshes, saved_config, stages, store
from jaxrl.run import folder as layout
from jaxrl.run.cache import keep_compiled_programs
from jaxrl.run.config import Config, check
from jaxrl.run.experiment import keys
from jaxrl.run.loop import Loop
from jaxrl.run.results import Run

logger = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> Run:
    """Trains `config` in `workdir`, a folder or a `gs://` path, or resumes the run that is there.

    On Ctrl-C or SIGTERM it finishes the step, saves, and raises `KeyboardInterrupt`. On several
    hosts each calls it, and an exception in only some of them ends all their processes.
    """
    if jax.config.values["jax_enable_x64"]:
        raise UserError(
            "jaxrl trains in 32 bits or fewer, and JAX's 64-bit mode is on. "
            "Unset JAX_ENABLE_X64, or leave jax_enable_x64 off."
        )
    hosts.join()
    with failures.watched():
        folder, checked = files.locate(workdir), check(config)
        if (horizon := _horizon(folder)) is not None:
            checked = _with_horizon(config, checked, horizon)
        return _run(checked, folder, "train")


def _horizon(folder: Path) -> int | None:
    """The steps that the run began with. Until one is saved, any config may take the folder."""

    def read() -> int | None:
        with files.reaching(folder, "train in"):
            return layout.read_manifest(folder)["horizon"] if layout.has_trained(folder) else None

    return hosts.lead(read)


def _with_horizon(config: ConfigDict, longer: Config, horizon: int) -> Config:
    checked = check(config, horizon=horizon)
    old, new = (saved_config.describe(one)[0] for one in (checked, longer))
    fixed = [path for path, *_ in saved_config.differences(old, new) if "horizon" in path]
    if checked.settings.steps > horizon and fixed:
        logger.warning(
            "Past step %d, %s stays at its end value, which may be 0: a schedule keeps the "
            "horizon that the run began with. To stretch it, start again in another --workdir.",
            horizon,
            " and ".join(path.removesuffix(".horizon") for path in fixed),
        )
    return checked


def _run(config: Config, folder: Path, name: str) -> Run:
    if hosts.count() == 1:
        meshes.provide_cpu_devices(config.seeds, config.devices)
    # GPU hosts compile together, so one that found a program in its own cache could stall the rest.
    if hosts.count() == 1 or jax.default_backend() != "gpu":
        keep_compiled_programs()
    hosts.agree("the config", saved_config.essence(config))
    with layout.claim(folder) as still_ours:
        resuming = hosts.lead(_prepare, folder, config)
        layout.check_shared(folder)
        with (
            contextlib.closing(stages.build(config, folder, _run)) as experiment,
            memory.explained(experiment.to_fit),
        ):
            experiment.check(config.settings.steps)
            loop = Loop(
                experiment, config.settings, folder, store.Store(folder, experiment, still_ours)
            )
            if resuming:
                loop.restore()
                hosts.lead(lambda: store.describe(folder, config, resuming=True))
            else:
                loop.state = experiment.init(keys(config.settings.seed, experiment.seeds).init)
            loop.run(name, is_stage=name != "train")
    return Run(folder)


def _prepare(folder: Path, config: Config) -> bool:
    """Returns whether there is a run to resume."""
    if resuming := layout.has_trained(folder):
        layout.check_resumable(folder, config)
    else:
        logs.set_aside(folder)
        store.describe(folder, config, resuming=False)
    return resuming
