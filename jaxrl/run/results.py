"""A saved run, for reading."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.run import files, hosts, meshes, saved_config, stages
from jaxrl.run import folder as layout
from jaxrl.run.cache import keep_compiled_programs
from jaxrl.run.config import check
from jaxrl.run.metrics import mean_over_seeds, numbers, read_lines
from jaxrl.run.overrides import override

if TYPE_CHECKING:
    from jaxrl.run.experiment import Experiment, State


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder. Only `policy` and the methods import the run's parts; the rest read files.

    `path` is a `pathlib.Path`, or for a run in a bucket an `etils.epath.Path`.
    """

    path: Path

    @property
    def config(self) -> dict[str, Any]:
        """The config as JSON, with every default filled in."""
        return files.read_json(self.path / layout.CONFIG)

    @property
    def manifest(self) -> dict[str, Any]:
        """The format version, command, package versions, commit and hardware."""
        return layout.read_manifest(self.path)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each step, in order."""
        return [line for line, _ in read_lines(self.path / layout.METRICS)]

    @property
    def samples(self) -> list[dict[str, Any]]:
        """The saved prompts and completions of a language run."""
        return [line for line, _ in read_lines(self.path / "samples.jsonl")]

    @property
    def seeds(self) -> dict[int, "Run"]:
        """Each seed's own run. With several, this run's metrics are their means."""
        own = {seed: Run(path) for seed, path in layout.seed_folders(self.path).items()}
        return own or {self.config["seed"]: self}

    @functools.cached_property
    def policy(self) -> Any:
        """A control run's newest policy, a function from observation to action."""
        with self._restored(None, {}) as (experiment, state, _, _):
            return experiment.policy(state)

    def evaluate(
        self,
        *,
        step: int | None = None,
        overrides: Mapping[str, str] | None = None,
        video: str | os.PathLike[str] | None = None,
    ) -> dict[str, float | None]:
        """Evaluates the newest checkpoint, or that of `step`, leaving the folder as it is.

        `overrides` are as on the command line, without the prefix: `{"eval_samples": "16"}`.
        `video` names a GIF file, for one more episode of a control run.
        """
        from jaxrl.run.experiment import keys

        if video is not None and Path(video).suffix.lower() != ".gif":
            raise UserError(f"A video is written as a GIF, so name it *.gif, not {video}.")
        if video is not None and files.is_remote(video):
            raise UserError(f"A video is written to this machine, not to {video}.")
        if "seeds" in (overrides or {}):
            raise UserError(
                "config.seeds is fixed by training. For more episodes, set eval_episodes."
            )
        if video is None and len(seeds := self.seeds.values()) > 1:
            each = [run.evaluate(step=step, overrides=overrides) for run in seeds]
            means = mean_over_seeds({k: np.array([own[k] for own in each], float) for k in each[0]})
            return {k: v if type(v) is int else numbers(means)[k] for k, v in each[0].items()}
        with self._restored(step, overrides or {}) as (experiment, state, step, seed):
            if video is not None:
                experiment.film(state, keys(seed).evaluate, Path(video).expanduser().resolve())
            return {"step": step} | numbers(experiment.evaluate(state, keys(seed).evaluate))

    def export(self, out: str | os.PathLike[str], *, step: int | None = None) -> Path:
        """Writes the trained model to a new or empty folder, for use elsewhere."""
        target = files.locate(out)
        if hosts.lead(lambda: target.exists() and (not target.is_dir() or any(target.iterdir()))):
            raise UserError(f"{target} already exists. Export to a new or empty folder.")
        with self._restored(step, {}) as (experiment, state, _, _):
            if beside := None if files.is_remote(target) else target.parent:
                beside.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=beside, prefix=".export") as scratch:
                (whole := Path(scratch) / "model").mkdir()
                experiment.export(state, whole)
                if hosts.leads():
                    files.copy(whole, target) if beside is None else whole.replace(target)
        hosts.gather(None)
        return target

    def collect(
        self,
        out: str | os.PathLike[str],
        *,
        episodes: int,
        step: int | None = None,
        overrides: Mapping[str, str] | None = None,
    ) -> Path:
        """Records a control policy's episodes, as `jaxrl.data.write_episodes` writes them.

        It plays as in `evaluate`, from other starts: `{"eval_greedy": "false"}` explores.
        """
        from jaxrl.run.experiment import keys

        if episodes < 1:
            raise UserError(f"Collect one episode or more, not {episodes}.")
        with self._restored(step, overrides or {}) as (experiment, state, _, seed):
            experiment.record(state, keys(seed).evaluate, episodes, target := files.locate(out))
        return target

    def _weights(self) -> dict[str, np.ndarray]:
        with self._restored(None, {}) as (experiment, state, _, _):
            return experiment.weights(state)

    @contextlib.contextmanager
    def _restored(
        self, step: int | None, overrides: Mapping[str, str]
    ) -> Iterator[tuple["Experiment", "State", int, int]]:
        import jax

        from jaxrl.run.checkpoints import Checkpoints

        if several := list(layout.seed_folders(self.path).values()):
            raise UserError(f"{self.path} has {len(several)} seeds. Choose one, as {several[0]}.")
        if not layout.has_trained(self.path):
            raise UserError(f"{self.path} has no checkpoint yet.")
        if self.config.get("eval_env") and any(k.partition(".")[0] == "env" for k in overrides):
            raise UserError(f"{self.path} is evaluated in config.eval_env, so change that.")
        keep_compiled_programs()
        saved = saved_config.restore(self.config, self.path / layout.CODE)
        for key, value in saved.items():  # this may not be the machine that trained it
            if isinstance(value, ConfigDict) and value.get("part") is meshes.mesh:
                wish = meshes.mesh(**{axis: value[axis] for axis in meshes.Shape._fields})
                if jax.default_backend() == "cpu" or jax.device_count() % wish.size:
                    saved[key] = meshes.mesh
        config = check(override(saved, overrides))
        with contextlib.closing(stages.build(config, self.path)) as experiment:
            fingerprint = experiment.fingerprint(weights_only=True)
            checkpoints = Checkpoints(layout.shelf(self.path), fingerprint)
            step, state = checkpoints.restore(experiment.abstract_model(), step, partial=True)
            yield experiment, state, step, config.settings.seed


def open_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder, importing nothing from it."""
    with files.reaching(folder := files.locate(path), "read"):
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
        layout.read_manifest(folder)
    return Run(folder)
