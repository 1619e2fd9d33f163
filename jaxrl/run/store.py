"""Where a run's description, metrics and checkpoints go. Of several hosts, the leader keeps them.

With several seeds, each has a whole run folder inside the run's own. That one holds the means of
their metrics, and a `commit.json` for each step that all of them have saved.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run import files, hosts, locks
from jaxrl.run import folder as layout
from jaxrl.run.checkpoints import Checkpoints, DamagedError, by_name
from jaxrl.run.config import Config
from jaxrl.run.experiment import Experiment, Metrics, State
from jaxrl.run.logs import LogWriter
from jaxrl.run.metrics import mean_over_seeds, read_lines
from jaxrl.run.shelf import COMMIT
from jaxrl.run.tracking import Tracker


def describe(folder: Path, config: Config, *, resuming: bool) -> None:
    with files.reaching(folder, "write to"):
        layout.write_description(folder, config, resuming=resuming)
        for seed, own in layout.seed_folders(folder).items():
            alone = dataclasses.replace(
                config,
                settings=dataclasses.replace(config.settings, seed=seed),
                experiment=dataclasses.replace(
                    config.experiment, options={**config.experiment.options, "seeds": 1}
                ),
            )
            layout.write_description(own, alone, resuming=resuming)


class Store:
    def __init__(self, folder: Path, experiment: Experiment, still_ours: locks.Check) -> None:
        self._folder, self._experiment, self._still_ours = folder, experiment, still_ours
        self._seed_folders = list(layout.seed_folders(folder).values())
        self._top = layout.shelf(folder)
        self._shelves = [layout.shelf(own) for own in self._seed_folders or [folder]]
        fingerprint = experiment.fingerprint()
        hosts.agree("the model or the data", fingerprint)
        model = by_name(experiment.abstract_model())
        finite = {name for name in model if ".optimizer." not in name}  # which may hold a best loss
        self._checkpoints = [Checkpoints(shelf, fingerprint, finite) for shelf in self._shelves]
        self._writers: list[LogWriter] = []
        self._tracker: Tracker | None = None
        hosts.lead(self._tidy)

    def save(self, step: int, state: State, *, keep: int) -> None:
        """The logs go first, so that no line before a checkpoint can be lost."""
        hosts.lead(self._flush)
        for checkpoints, own in zip(self._checkpoints, self._experiment.split(state), strict=True):
            checkpoints.save(step, own)
        hosts.lead(self._mark_and_prune, step, keep)

    def restore(self, limit: int) -> tuple[int, State]:
        """The newest step that is whole in every seed. Later ones are set aside."""
        abstract, faults = self._experiment.abstract_arrays(), {}
        for step in reversed(hosts.lead(self._steps)):
            try:
                each = (checkpoints.read(abstract, step) for checkpoints in self._checkpoints)
                states = list(itertools.starmap(self._experiment.trim, enumerate(each)))
                break
            except DamagedError as error:
                faults[step] = str(error)
        else:
            raise UserError(f"{self._folder} holds no whole checkpoint.")
        if step > limit:
            raise UserError(f"The run has reached step {step}, past config.steps.")
        hosts.lead(self._set_aside_after, step, faults)
        return step, self._experiment.join(states)

    @contextlib.contextmanager
    def logging(self, last: int, wandb: str | None) -> Iterator[None]:
        """Opens the logs, dropping whatever came after step `last`."""
        with contextlib.ExitStack() as stack:
            self._writers = [
                stack.enter_context(contextlib.closing(LogWriter(own, last, self._still_ours)))
                for own in (self._folder, *self._seed_folders)
                if hosts.leads()
            ]
            if wandb and hosts.leads():
                self._tracker = stack.enter_context(
                    contextlib.closing(Tracker(wandb, self._folder))
                )
            yield

    def log(self, step: int, metrics: Metrics, *, amend: bool = False) -> None:
        """A metric that differs between seeds is a `[seeds]` array."""
        each = (_of_seed(metrics, index) for index in range(len(self._seed_folders)))
        for writer, own in zip(self._writers, (mean_over_seeds(metrics), *each), strict=False):
            (writer.amend if amend else writer.write)(step, own)
        if self._tracker:
            self._tracker.write(step, mean_over_seeds(metrics))

    def line(self, step: int) -> Metrics:
        lines = (line for line, _ in read_lines(self._folder / layout.METRICS, skip_damage=True))
        return hosts.lead(lambda: next((line for line in lines if line["step"] == step), {}))

    def _steps(self) -> list[int]:
        """A step that every seed has saved counts, even if it was never marked."""
        everywhere = set.intersection(*(set(shelf.whole()) for shelf in self._shelves))
        return sorted({*self._top.whole(), *everywhere})

    def _tidy(self) -> None:
        for shelf in dict.fromkeys([self._top, *self._shelves]):
            shelf.tidy()
            shelf.name_strays()

    def _flush(self) -> None:
        with files.reaching(self._folder, "lock"):
            self._still_ours()
        for writer in self._writers:
            writer.flush()

    def _mark_and_prune(self, step: int, keep: int) -> None:
        """Only once every seed has saved, so that some step is always whole."""
        with files.reaching(self._folder, "write to"):
            self._mark(step)
            for shelf in dict.fromkeys([self._top, *self._shelves]):
                shelf.prune(keep)

    def _mark(self, step: int) -> None:
        if self._seed_folders and step not in self._top.whole():
            mark = self._top.begin(step)
            files.write_json(mark / COMMIT, {"seeds": [own.name for own in self._seed_folders]})
            self._top.finish(mark)

    def _set_aside_after(self, step: int, faults: dict[int, str]) -> None:
        self._mark(step)
        for shelf in dict.fromkeys([*self._shelves, self._top]):
            for later, place in shelf.whole().items():
                if later in faults:
                    shelf.set_aside(place, faults[later])
                elif later > step:  # the run was killed before every seed had saved it
                    shelf.discard(place)


def _of_seed(metrics: Metrics, index: int) -> dict[str, Any]:
    return {k: v[index] if isinstance(v, np.ndarray) else v for k, v in metrics.items()}
