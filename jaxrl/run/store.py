"""Where a run's description, metrics and checkpoints go.

With several seeds, each has a whole run folder inside the run's own. That one holds the means of
their metrics, and a `commit.json` for each step that all of them have saved.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run import folder as layout
from jaxrl.run.checkpoints import Checkpoints, DamagedError
from jaxrl.run.config import Config
from jaxrl.run.experiment import Experiment, Metrics, State
from jaxrl.run.metrics import MetricsWriter, mean_over_seeds


def describe(folder: Path, config: Config, *, resuming: bool) -> None:
    layout.write_description(folder, config, resuming=resuming)
    for seed, own in layout.seed_folders(folder).items():
        alone = dataclasses.replace(
            config,
            settings=dataclasses.replace(config.settings, seed=seed),
            experiment=dataclasses.replace(
                config.experiment, options={**config.experiment.options, "seeds": 1}
            ),
        )
        own.mkdir(exist_ok=True)
        layout.write_description(own, alone, resuming=resuming)


class Store:
    def __init__(self, folder: Path, experiment: Experiment) -> None:
        self._folder, self._experiment = folder, experiment
        self._seed_folders = list(layout.seed_folders(folder).values())
        fingerprint = experiment.fingerprint()
        owners = self._seed_folders or [folder]
        self._checkpoints = [Checkpoints(own / layout.CHECKPOINTS, fingerprint) for own in owners]
        self._writers: list[MetricsWriter] = []

    def save(self, step: int, state: State, *, keep: int) -> None:
        """Prunes only once every seed has saved, so that some step is always whole."""
        for checkpoints, own in zip(self._checkpoints, self._experiment.split(state), strict=True):
            checkpoints.save(step, own)
        if self._seed_folders:
            (mark := self._folder / layout.CHECKPOINTS / str(step)).mkdir(
                parents=True, exist_ok=True
            )
            layout.write_json(mark / layout.COMMIT, {"seeds": [f.name for f in self._seed_folders]})
            self._unmark(self._steps()[:-keep])
        for checkpoints in self._checkpoints:
            checkpoints.prune(keep)

    def restore(self, limit: int) -> tuple[int, State]:
        """The newest step that is whole in every seed. Later ones are set aside."""
        abstract = self._experiment.abstract_arrays()
        for step in reversed(self._steps()):
            with contextlib.suppress(DamagedError):
                states = [checkpoints.read(abstract, step) for checkpoints in self._checkpoints]
                break
        else:
            raise UserError(f"{self._folder} holds no whole checkpoint.")
        if step > limit:
            raise UserError(f"The run has reached step {step}, past config.steps.")
        for checkpoints in self._checkpoints:
            checkpoints.set_aside_after(step)
        self._unmark([later for later in self._steps() if later > step])
        return step, self._experiment.join(states)

    @contextlib.contextmanager
    def logging(self, last: int) -> Iterator[None]:
        """Opens the logs, dropping whatever came after step `last`."""
        with contextlib.ExitStack() as stack:
            self._writers = [
                stack.enter_context(contextlib.closing(MetricsWriter(own, last)))
                for own in (self._folder, *self._seed_folders)
            ]
            yield

    def log(self, step: int, metrics: Metrics, *, amend: bool = False) -> None:
        """A metric that differs between seeds is a `[seeds]` array."""
        each = (_of_seed(metrics, index) for index in range(len(self._seed_folders)))
        for writer, own in zip(self._writers, (mean_over_seeds(metrics), *each), strict=True):
            (writer.amend if amend else writer.write)(step, own)

    def _steps(self) -> list[int]:
        return layout.committed_steps(self._folder / layout.CHECKPOINTS)

    def _unmark(self, steps: list[int]) -> None:
        for step in steps:
            shutil.rmtree(self._folder / layout.CHECKPOINTS / str(step))


def _of_seed(metrics: Metrics, index: int) -> dict[str, Any]:
    return {k: v[index] if isinstance(v, np.ndarray) else v for k, v in metrics.items()}
