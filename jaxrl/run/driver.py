"""The one training loop."""

import contextlib
import dataclasses
import logging
import os
import time
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.run import folder as layout
from jaxrl.run import interrupts, stages
from jaxrl.run.cache import keep_compiled_programs
from jaxrl.run.checkpoints import Checkpoints
from jaxrl.run.config import Config, Settings, check
from jaxrl.run.experiment import Experiment, Metrics, State, keys
from jaxrl.run.metrics import MetricsWriter, set_aside_logs
from jaxrl.run.progress import Progress
from jaxrl.run.results import Run

logger = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> Run:
    """Trains `config` in `workdir`, or resumes the run that is there.

    On Ctrl-C or SIGTERM it finishes the step, saves, and raises `KeyboardInterrupt`.
    """
    folder = layout.local_path(workdir)
    checked = check(config)
    if _has_trained(folder):
        horizon = layout.read_manifest(folder)["horizon"]
        return _run(check(config, horizon=horizon), folder, "train")
    return _run(checked, folder, "train")


def _has_trained(folder: Path) -> bool:
    """Until a step is saved there is nothing to resume, so a mended config may take the folder."""
    return any(layout.committed_steps(folder / layout.CHECKPOINTS))


def _run(config: Config, folder: Path, name: str) -> Run:
    keep_compiled_programs()
    with layout.claim(folder):
        resuming, steps = _has_trained(folder), config.settings.steps
        if resuming:
            layout.check_resumable(folder, config)
        else:
            set_aside_logs(folder)
            layout.write_description(folder, config, horizon=steps, resuming=False)
        experiment = stages.build(config, folder, _run)
        with contextlib.closing(experiment):
            checkpoints = Checkpoints(folder / layout.CHECKPOINTS, experiment.fingerprint())
            loop = _Loop(experiment, config.settings, checkpoints)
            if resuming:
                loop.restore()
                layout.write_description(folder, config, horizon=steps, resuming=True)
            loop.run(folder, name)
    return Run(folder)


@dataclasses.dataclass
class _Loop:
    experiment: Experiment
    settings: Settings
    checkpoints: Checkpoints
    step: int = -1  # the last one logged; step 0 is the evaluation before training
    saved: int = -1
    state: State = dataclasses.field(init=False)
    began: float = dataclasses.field(default_factory=time.perf_counter)

    def restore(self) -> None:
        self.step, self.state = self.checkpoints.restore(self.experiment.abstract_arrays())
        if self.step > self.settings.steps:
            raise UserError(
                f"The run has reached step {self.step}, past config.steps={self.settings.steps}."
            )
        self.saved = self.step
        self.checkpoints.set_aside_after(self.step)
        finished = self.step == self.settings.steps
        logger.info(
            "The run has finished its %d steps." if finished else "Resuming at step %d.", self.step
        )

    def run(self, folder: Path, name: str) -> None:
        settings = self.settings
        if self.step < 0:
            self.state = self.experiment.init(keys(settings.seed).init)
        elif kept := [line for line in Run(folder).metrics if line["step"] == self.step]:
            self.began -= kept[0]["time/elapsed"]
        with (
            interrupts.deferred() as signals,
            contextlib.closing(MetricsWriter(folder, self.step)) as writer,
            contextlib.closing(
                Progress(name, max(self.step, 0), settings.steps, self.experiment.progress)
            ) as progress,
        ):
            if self.step == settings.steps:
                self._complete_last_line(Run(folder), writer)
            try:
                while self.step < settings.steps and not signals:
                    self._advance(writer, progress)
                    if self._due(settings.checkpoint_every, self.step):
                        self._save()
            except Exception:
                self._rescue()
                raise
            self._save()
        if self.step < settings.steps:
            saved = f"Saved step {self.step} in {folder}. The same command resumes."
            message = saved if self.step > 0 else "Stopped before the first step."
            raise interrupts.Interrupted(message, signals[0])

    def _advance(self, writer: MetricsWriter, progress: Progress) -> None:
        step, state = self.step + 1, self.state
        metrics: Metrics = {}
        if step > 0:
            start = time.perf_counter()
            state, metrics = self.experiment.step(state)
            jax.block_until_ready(state.arrays)
            metrics["time/step"] = time.perf_counter() - start
        if step in (0, self.settings.steps) or self._due(self.settings.eval_every, step):
            progress.doing("evaluating")
            try:
                metrics = _merge(metrics, self._evaluate(state))
            except Exception:
                # The step has consumed the old state, so keep the new one without its evaluation.
                if step > 0:
                    self._commit(step, state, metrics, writer)
                raise
        self._commit(step, state, metrics, writer)
        if step > 0:
            progress.advance(metrics)
        else:
            progress.doing("first step")

    def _commit(self, step: int, state: State, metrics: Metrics, writer: MetricsWriter) -> None:
        writer.write(step, metrics | {"time/elapsed": time.perf_counter() - self.began})
        self.step, self.state = step, state

    def _evaluate(self, state: State) -> Metrics:
        start = time.perf_counter()
        metrics = self.experiment.evaluate(state, keys(self.settings.seed).evaluate)
        return metrics | {"time/eval": time.perf_counter() - start}

    def _complete_last_line(self, run: Run, writer: MetricsWriter) -> None:
        """Evaluates a run that was stopped at what has since become its last step."""
        if not run.metrics or "time/eval" not in run.metrics[-1]:
            writer.amend(self.step, self._evaluate(self.state))

    def _save(self) -> None:
        if self.step > self.saved and (self.step > 0 or self.settings.steps == 0):
            self.saved = self.step  # before the save, so that a failed one is not tried again
            self.checkpoints.save(self.step, self.state, keep=self.settings.keep_checkpoints)

    def _rescue(self) -> None:
        """Keeps the last whole step of a run that fails, if its buffers are still alive."""
        alive = not any(leaf.is_deleted() for leaf in jax.tree.leaves(self.state.arrays))
        if alive and self.step > max(self.saved, 0):
            try:
                self._save()
                logger.warning("Saved step %d before stopping.", self.step)
            except UserError as error:
                logger.warning("%s", error)

    @staticmethod
    def _due(every: int, step: int) -> bool:
        return every > 0 and step % every == 0


def _merge(first: Metrics, second: Metrics) -> Metrics:
    joined = {k: first[k] + v for k, v in second.items() if isinstance(first.get(k), list)}
    return first | second | joined
