"""Runs arms over seeds."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from jaxrl import analysis
from jaxrl.analysis.arms import Member
from jaxrl.analysis.comparison import DESIGN, Comparison
from jaxrl.errors import UserError
from jaxrl.run import files, saved_config
from jaxrl.run import folder as layout
from jaxrl.run.config import check
from jaxrl.run.results import Run
from jaxrl.studies import points
from jaxrl.studies.points import Point
from jaxrl.studies.pool import Order, Pool

Arm: TypeAlias = ConfigDict | str
# Drawing these needs a screen or a driver, and may end the process without one.
_NOT_FILMED = ("gymnasium", "gymnax", "playground")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What `sweep` returns. `analysis.compare` takes it too.

    Attributes:
      path: its folder.
      runs: each arm's finished runs, one for each seed.
      failures: why each of the others failed, by its folder within `path`.
    """

    path: Path
    runs: Mapping[str, Sequence[Run]]
    failures: Mapping[str, str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}: {len(runs)} runs" for name, runs in self.runs.items())
        return f"Sweep({counts}{f', {len(self.failures)} failed' * bool(self.failures)})"


def sweep(
    arms: Arm | Mapping[str, Arm],
    workdir: str | os.PathLike[str],
    *,
    seeds: int = 5,
    grid: Mapping[str, Sequence[Any]] | None = None,
    workers: int | None = None,
    until_decided: bool = False,
    rounds: int | None = None,
    metric: str | None = None,
) -> Sweep:
    """Trains in parallel, in `workdir/ARM/seed_K`. The same call resumes, and more seeds add runs.

    Args:
      arms: a config or its name, or several by name.
      seeds: for each arm, from its own `seed` on.
      grid: values for dotted keys, as on the command line. Each combination is an arm.
      workers: how many runs go at once. By default one for each GPU or core.
      until_decided: adds `seeds` more to the arms that AdaStop cannot yet tell apart.
      rounds: how often it does so at most, the first time included. By default 6.
      metric: what it decides by. By default, held-out success or return.
    """
    texts = {key: points.as_texts(key, values) for key, values in (grid or {}).items()}
    planned = points.arms(arms, {}, texts)
    return run(planned, workdir, seeds, workers, most_rounds(until_decided, rounds), metric)


def most_rounds(until_decided: bool, rounds: int | None) -> int | None:
    if rounds is not None and not until_decided:
        raise UserError("Rounds count only in a sweep that goes on until it is decided.")
    return (6 if rounds is None else rounds) if until_decided else None


def run(
    arms: Sequence[Point],
    workdir: str | os.PathLike[str],
    seeds: int,
    workers: int | None,
    rounds: int | None = None,
    metric: str | None = None,
) -> Sweep:
    """With `rounds`, until decided."""
    folder = claim(workdir)
    with contextlib.closing(Pool(workers)) as pool:
        if rounds is None:
            return train(pool, points.seeded(arms, seeds), folder)
        if len(arms) < 2 or seeds < 2 or rounds < 1:
            raise UserError("To decide, a sweep needs two arms or more, and two seeds a round.")
        design = {"round_size": seeds, "rounds": rounds, "alpha": 0.05}
        counts = {arm.arm: seeds for arm in arms}
        while True:
            wanted = [one for arm in arms for one in points.seeded([arm], counts[arm.arm])]
            if (result := train(pool, wanted, folder)).failures:
                return result  # a test on the survivors would be biased
            metric, scores = final_scores(result, metric)
            fix(folder / DESIGN, design | {"metric": metric})
            if not (waiting := analysis.adastop(scores, round_size=seeds, rounds=rounds).waiting):
                return result
            counts |= {name: counts[name] + seeds for name in waiting}


def train(pool: Pool, wanted: Sequence[Point], folder: Path, *, film: bool = True) -> Sweep:
    """Seed by seed across the arms, so that a sweep that is cut short is still balanced."""
    orders, turns = [], dict[str, int]()
    for point in wanted:
        turn = turns[point.arm] = turns.get(point.arm, -1) + 1
        config, place = point.load(), folder / point.folder
        _refuse_edited_code(config, place)
        if not _is_finished(config, place):
            env = check(config).experiment.options.get("env")
            drawn = film and turn == 0 and env is not None and env.name not in _NOT_FILMED
            orders.append((turn, Order(point.folder, config, place, drawn, check(config).devices)))
    ordered = [order for _, order in sorted(orders, key=lambda pair: pair[0])]
    failures = pool.train(ordered, done=len(wanted) - len(orders))
    runs: dict[str, list[Run]] = {point.arm: [] for point in wanted}
    for point in wanted:
        if point.folder not in failures:
            runs[point.arm] += Run(folder / point.folder).seeds.values()
    return Sweep(folder, runs, failures)


def final_scores(result: Sweep, metric: str | None) -> tuple[str, dict[str, list[float]]]:
    """The metric's name, and the scores of each arm that has any, by seed."""
    found = comparison_of(result, metric)
    return found.metric, {name: list(own[""]) for name, own in found.scores.items()}


def comparison_of(result: Sweep, metric: str | None, **options: Any) -> Comparison:
    """Of just these runs, by their arms' names, whatever else the folder holds."""
    return analysis.compare(
        {name: list(runs) for name, runs in result.runs.items() if runs}, metric=metric, **options
    )


def claim(workdir: str | os.PathLike[str]) -> Path:
    with files.reaching(folder := files.locate(workdir), "sweep in"):
        if (folder / layout.MANIFEST).exists() or (folder.exists() and not folder.is_dir()):
            raise UserError(f"{folder} is a file or a single run. Choose another --workdir.")
    return folder


def fix(file: Path, design: Any) -> None:
    """Writes down a study's design, which must not change once its results have been seen."""
    if not file.exists():
        files.write_json(file, design)
    elif (old := files.read_json(file)) != design:
        raise UserError(
            f"The study in {file.parent} began with {old}, not {design}. "
            "Go back to that, or choose another --workdir."
        )


def _refuse_edited_code(config: ConfigDict, folder: Path) -> None:
    """Seeds from before and after an edit would be pooled as one arm."""
    if not layout.has_trained(folder) or not Member(Run(folder), "", "").is_finished:
        return
    described, sources = saved_config.describe(check(config))
    for path, old, new in saved_config.differences(Run(folder).config, described):
        if path.endswith(saved_config.CODE) and old and new:
            own = {name.partition("/")[2]: v for name, v in sources.items() if name.startswith(new)}
            if saved_config.is_edited(folder / layout.CODE / old, own):
                raise UserError(
                    f"The code of {path.rpartition('.')[0]} has changed since {folder} finished. "
                    "Give the arm a new name or the sweep a new --workdir, or delete its old runs."
                )


def _is_finished(config: ConfigDict, folder: Path) -> bool:
    """Anything doubtful goes to a worker, which resumes it or says why it cannot."""
    with contextlib.suppress(UserError):
        described = saved_config.describe(check(config))[0]
        changes = saved_config.differences(Run(folder).config, described)
        same = all(path.endswith(saved_config.CODE) for path, *_ in changes)
        saved = list(layout.shelf(folder).whole())[-1:] >= [described["steps"]]
        return same and saved and Member(Run(folder), "", "").is_finished
    return False
