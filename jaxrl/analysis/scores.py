"""Final scores by method, task and seed: from run folders, or from any tool's table."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.analysis import arms as finding
from jaxrl.analysis.arms import Arms, Member, Source
from jaxrl.data import tables
from jaxrl.errors import UserError, suggest
from jaxrl.run import files
from jaxrl.run.results import Run

_USUAL = ("eval/success", "eval/return", "eval/reward", "eval/loss")
_COLUMNS = {
    "method": ("method", "algorithm", "algo", "agent", "arm"),
    "task": ("task", "env", "environment", "game"),
    "seed": ("seed", "run", "index", "unnamed:_0"),
    "score": ("score", "return", "reward", "value"),
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)


@dataclasses.dataclass
class Table:
    """`scores[method][task][seed]`. `notes` say what was left out, and why."""

    metric: str = "score"
    scores: dict[str, dict[str, dict[Any, float]]] = dataclasses.field(default_factory=dict)
    arms: Arms = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, method: str, task: str, seed: Any, score: float, where: object) -> None:
        own = self.scores.setdefault(method, {}).setdefault(task, {})
        if seed is not None and seed in own:
            raise UserError(
                f"{where}: {method} has a score for seed {seed} already. Give only the final ones."
            )
        own[(len(own),) if seed is None else seed] = score

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            method: {task: np.array(list(seeds.values())) for task, seeds in own.items()}
            for method, own in self.scores.items()
        }


def load(sources: Sequence[Source | Mapping[str, Any]], metric: str | None) -> Table:
    """A dict names its values: places, lists of runs, or arrays of scores."""
    table, folders, read, named = Table(), [], set(), {}
    for source in sources:
        for label, own in source.items() if isinstance(source, Mapping) else [("", source)]:
            if isinstance(own, list) and own and all(isinstance(run, Run) for run in own):
                named[label] = [Member(run, label, label) for run in own]
            elif not isinstance(own, str | os.PathLike | Run):
                _add_array(table, label, own)
            elif (
                isinstance(own, Run)
                or files.locate(own).is_dir()
                or not tables.suffix(os.fspath(own))
            ):
                folders.append((label, own))
            elif (path := files.on_disk(own).resolve()) not in read:
                read.add(path)
                _add_table(table, path, label, metric)
    if folders or named:
        _add_runs(table, named | (finding.find(folders) if folders else {}), metric)
    elif metric:
        table.metric = metric
    if not table.scores:
        raise UserError(" ".join(["There is no score to compare.", *table.notes]))
    return table


def _add_array(table: Table, method: str, scores: Any) -> None:
    array = np.asarray(scores, float)
    for task, runs in enumerate(array.T if array.ndim == 2 else [array]):
        for score in runs:
            table.add(method, str(task) * (array.ndim == 2), None, float(score), method)


def _add_runs(table: Table, arms: Arms, metric: str | None) -> None:
    table.arms = arms
    finished = [member for arm in arms.values() for member in arm if member.is_finished]
    logged = {key for member in finished for key in member.lines[-1]}
    table.metric = metric or next((key for key in _USUAL if key in logged), _USUAL[0])
    for name, arm in arms.items():
        for member in filter(lambda member: member.is_finished, arm):
            score = member.lines[-1].get(table.metric)
            if score is None:
                known = table.metric in member.lines[-1]
                advice = "It was not finite." if known else suggest(table.metric, member.lines[-1])
                raise UserError(f"{member.run.path} ends with no {table.metric}. {advice}")
            table.add(name, member.task, member.config["seed"], score, member.run.path)
        if missing := [member.config["seed"] for member in arm if not member.is_finished]:
            table.notes.append(
                f"{name} has unfinished or failed runs (seeds {', '.join(map(str, missing))}). "
                "They are left out, which flatters it if they diverged."
            )


def _add_table(table: Table, path: Any, label: str, metric: str | None) -> None:
    columns = _COLUMNS | ({"score": (tables.fold(metric), "score")} if metric else {})
    count = 0
    for row in tables.read_rows(path, header=None):
        for method, task, seed, cell in _entries(row, columns, label or path.stem):
            table.add(method, task, seed, _number(cell, row, method), row.where)
            count += 1
    if not count:
        raise UserError(f"{path} has no scores in it.")


def _entries(
    row: tables.Row, columns: Mapping[str, Sequence[str]], unnamed: str
) -> Iterator[tuple[str, str, Any, Any]]:
    """A long table's row is one score, and a wide table's has one for each method."""
    names = {tables.fold(name): name for name in row.cells}
    found = {
        role: next((names[n] for n in usual if n in names), None) for role, usual in columns.items()
    }

    def text(role: str) -> str:
        value = row.cells.get(found[role] or "")
        own = "" if value is None else str(value).strip()
        if found[role] and not own and role != "seed":
            raise UserError(f"{row.where}: the {role} is empty.")
        return own

    seed: Any = text("seed") or None
    if found["seed"] and tables.fold(found["seed"]) != "seed":  # a row number, which files repeat
        seed = None
    elif seed and re.fullmatch(r"\d+(\.0*)?", seed):
        seed = int(seed.partition(".")[0])
    if found["score"]:
        yield text("method") or unnamed, text("task"), seed, row.cells[found["score"]]
    elif found["method"]:
        raise UserError(
            f"{row.where}: no column is called score. Name one of {list(row.cells)} with --metric."
        )
    else:
        for name, cell in row.cells.items():
            if name not in found.values() and cell not in ("", None):
                yield name, text("task"), seed, cell


def _number(cell: Any, row: tables.Row, method: str) -> float:
    text = str(cell).strip().replace("\u2212", "-")
    if row.delimiter == ";" and text.count(",") == 1 and "." not in text:
        text = text.replace(",", ".")  # as spreadsheets write in the countries that use semicolons
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise UserError(
            f"{row.where}: the score of {method} is {cell!r}, which is not a plain number. "
            "A table has the columns method, task, seed and score, or one column for each method."
        )
    return float(text)
