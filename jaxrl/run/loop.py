"""The one training loop: steps, evaluations, saves and signals."""

import contextlib
import dataclasses
import logging
import time
from pathlib import Path

import jax

from jaxrl.errors import UserError
from jaxrl.run import failures, hosts, interrupts, memory
from jaxrl.run.config import Settings
from jaxrl.run.experiment import Experiment, Metrics, State, keys
from jaxrl.run.metrics import mean_over_seeds
from jaxrl.run.progress import Progress
from jaxrl.run.store import Store

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Loop:
    experiment: Experiment
    settings: Settings
    folder: Path
    store: Store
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
        self.began -= self.store.line(self.step).get("time/elapsed", 0)
        news = (
            "The run has finished its %d steps."
            if self.step == self.end
            else "Resuming at step %d."
        )
        logger.info(news, self.step)

    def run(self, name: str, *, is_stage: bool) -> None:
        shown = self.experiment.progress
        with (
            interrupts.deferred() as own_signals,
            self.store.logging(self.step, self.settings.wandb),
            contextlib.closing(Progress(name, max(self.step, 0), self.end, shown)) as progress,
        ):
            if self.step == self.end and "time/eval" not in self.store.line(self.step):
                # It was stopped at what has since become its last step.
                self.store.log(self.step, self._evaluate(self.state), amend=True)
            try:
                while self.step < self.end and not _agreed(own_signals):
                    self._advance(progress)
                    if self._due(self.settings.checkpoint_every, self.step):
                        self._save()
            except Exception as error:
                if failures.is_shared(error):
                    self._rescue()
                raise
            self._save()
        signals = _agreed(own_signals)  # after which the logs are closed, for any host to read
        if self.step < self.end or (signals and is_stage):
            saved = f"Saved step {self.step} in {self.folder}. The same command resumes."
            message = saved if self.step > 0 else "Stopped before the first step."
            raise failures.shared(interrupts.Interrupted(message, signals[0]))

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
        usage = {"time/elapsed": time.perf_counter() - self.began}
        self.store.log(step, metrics | usage | {"system/host_gib": memory.held_gib()})
        self.step, self.state = step, state

    def _evaluate(self, state: State) -> Metrics:
        start, key = time.perf_counter(), keys(self.settings.seed, self.experiment.seeds).evaluate
        return self.experiment.evaluate(state, key) | {"time/eval": time.perf_counter() - start}

    def _save(self) -> None:
        if self.step > self.saved and (self.step > 0 or self.end == 0):
            self.saved = self.step  # before the save, so that a failed one is not tried again
            self.store.save(self.step, self.state, keep=self.settings.keep_checkpoints)

    def _rescue(self) -> None:
        """Keeps the last whole step of a run that fails, if its buffers are still alive."""
        arrays = (
            leaf for leaf in jax.tree.leaves(self.state.arrays) if hasattr(leaf, "is_deleted")
        )
        each = hosts.gather((self.step, not any(leaf.is_deleted() for leaf in arrays)))
        if set(each) == {(self.step, True)} and self.step > max(self.saved, 0):
            try:
                self._save()
                logger.warning("Saved step %d before stopping.", self.step)
            except UserError as error:
                if not failures.is_shared(error):  # the others are still waiting in the save
                    raise
                logger.warning("%s", error)


def _agreed(signals: list[int]) -> list[int]:
    """Any host's signals, so that all stop at the same step."""
    return [number for own in hosts.gather(list(signals)) for number in own]


def _merge(first: Metrics, second: Metrics) -> Metrics:
    joined = {k: first[k] + v for k, v in second.items() if isinstance(first.get(k), list)}
    return first | second | joined
