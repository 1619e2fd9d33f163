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
from jaxrl.run import interrupts, meshes, saved_config, stages, store
from jaxrl.run.cache import keep_compiled_programs
from jaxrl.run.config import Config, Settings, check
from jaxrl.run.experiment import Experiment, Metrics, State, keys
from jaxrl.run.metrics import mean_over_seeds, set_aside_logs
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
        longer, checked = checked, check(config, horizon=horizon)
        old, new = (saved_config.describe(one)[0] for one in (checked, longer))
        fixed = [path for path, *_ in saved_config.differences(old, new) if "horizon" in path]
        if checked.settings.steps > horizon and fixed:
            logger.warning(
                "Past step %d, %s stays at its end value, which may be 0: a schedule keeps the "
                "horizon that the run began with. To stretch it, start again in another --workdir.",
                horizon,
                " and ".join(path.removesuffix(".horizon") for path in fixed),
            )
    return _run(checked, folder, "train")


def _has_trained(folder: Path) -> bool:
    """Until a step is saved there is nothing to resume, so a mended config may take the folder."""
    return any(layout.committed_steps(folder / layout.CHECKPOINTS))


def _run(config: Config, folder: Path, name: str) -> Run:
    keep_compiled_programs()
    meshes.provide_cpu_devices(config.seeds, config.devices)
    with layout.claim(folder):
        if resuming := _has_trained(folder):
            layout.check_resumable(folder, config)
        else:
            set_aside_logs(folder)
            store.describe(folder, config, resuming=False)
        with contextlib.closing(stages.build(config, folder, _run)) as experiment:
            experiment.check_length(config.settings.steps)
            loop = _Loop(experiment, config.settings, Run(folder), store.Store(folder, experiment))
            if resuming:
                loop.restore()
                store.describe(folder, config, resuming=True)
            else:
                loop.state = experiment.init(keys(config.settings.seed, experiment.seeds).init)
            loop.run(name)
    return Run(folder)


@dataclasses.dataclass
class _Loop:
    experiment: Experiment
    settings: Settings
    result: Run
    store: store.Store
    step: int = -1  # the last one logged; step 0 is the evaluation before training
    saved: int = -1
    state: State = dataclasses.field(init=False)
    began: float = dataclasses.field(default_factory=time.perf_counter)

    @property
    def end(self) -> int:
        return self._round_up(self.settings.steps)

    def restore(self) -> None:
        self.step, self.state = self.store.restore(limit=self.end)
        self.saved = self.step
        self.began -= self._last_line().get("time/elapsed", 0)
        news = (
            "The run has finished its %d steps."
            if self.step == self.end
            else "Resuming at step %d."
        )
        logger.info(news, self.step)

    def run(self, name: str) -> None:
        shown = self.experiment.progress
        with (
            interrupts.deferred() as signals,
            self.store.logging(self.step),
            contextlib.closing(Progress(name, max(self.step, 0), self.end, shown)) as progress,
        ):
            if self.step == self.end and "time/eval" not in self._last_line():
                # It was stopped at what has since become its last step.
                self.store.log(self.step, self._evaluate(self.state), amend=True)
            try:
                while self.step < self.end and not signals:
                    self._advance(progress)
                    if self._due(self.settings.checkpoint_every, self.step):
                        self._save()
            except Exception:
                self._rescue()
                raise
            self._save()
        if self.step < self.end:
            saved = f"Saved step {self.step} in {self.result.path}. The same command resumes."
            message = saved if self.step > 0 else "Stopped before the first step."
            raise interrupts.Interrupted(message, signals[0])

    def _advance(self, progress: Progress) -> None:
        step, state = self._next_stop(), self.state
        metrics: Metrics = {}
        if step > 0:
            start = time.perf_counter()
            state, metrics = self.experiment.advance(state, step - self.step)
            jax.block_until_ready(state.arrays)
            metrics["time/step"] = time.perf_counter() - start
        if step in (0, self.end) or self._due(self.settings.eval_every, step):
            progress.doing("evaluating")
            try:
                metrics = _merge(metrics, self._evaluate(state))
            except Exception:
                # The step has consumed the old state, so keep the new one without its evaluation.
                if step > 0:
                    self._commit(step, state, metrics)
                raise
        self._commit(step, state, metrics)
        if step > 0:
            progress.reach(step, mean_over_seeds(metrics))
        else:
            progress.doing("first step")

    def _next_stop(self) -> int:
        """The next step at which anything is logged or saved."""
        settings = self.settings
        periods = (self.experiment.log_every, settings.eval_every, settings.checkpoint_every)
        multiples = [(self.step // every + 1) * every for every in periods if every]
        return self._round_up(min([settings.steps, *multiples])) if self.step >= 0 else 0

    def _round_up(self, step: int) -> int:
        return step + -step % self.experiment.stride

    def _due(self, every: int, step: int) -> bool:
        return every > 0 and step % every < self.experiment.stride

    def _commit(self, step: int, state: State, metrics: Metrics) -> None:
        self.store.log(step, metrics | {"time/elapsed": time.perf_counter() - self.began})
        self.step, self.state = step, state

    def _evaluate(self, state: State) -> Metrics:
        start, key = time.perf_counter(), keys(self.settings.seed, self.experiment.seeds).evaluate
        return self.experiment.evaluate(state, key) | {"time/eval": time.perf_counter() - start}

    def _last_line(self) -> Metrics:
        return next((line for line in self.result.metrics if line["step"] == self.step), {})

    def _save(self) -> None:
        if self.step > self.saved and (self.step > 0 or self.end == 0):
            self.saved = self.step  # before the save, so that a failed one is not tried again
            self.store.save(self.step, self.state, keep=self.settings.keep_checkpoints)

    def _rescue(self) -> None:
        """Keeps the last whole step of a run that fails, if its buffers are still alive."""
        alive = not any(leaf.is_deleted() for leaf in jax.tree.leaves(self.state.arrays))
        if alive and self.step > max(self.saved, 0):
            try:
                self._save()
                logger.warning("Saved step %d before stopping.", self.step)
            except UserError as error:
                logger.warning("%s", error)


def _merge(first: Metrics, second: Metrics) -> Metrics:
    joined = {k: first[k] + v for k, v in second.items() if isinstance(first.get(k), list)}
    return first | second | joined
