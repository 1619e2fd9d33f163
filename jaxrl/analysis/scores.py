"""Final scores by method, task and seed: from run folders, or from any tool's table."""

import dataclasses
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.analysis import arms as finding
from jaxrl.analysis.arms import Arms, Member, Source
from jaxrl.data import tables
from jaxrl.errors import UserError, suggest
from jaxrl.run import files, saved_config
from jaxrl.run.results import Run
from jaxrl.stats import aggregates

_USUAL = ("eval/success", "eval/return", "eval/reward", "eval/loss")
_COLUMNS = {
    "method": ("method", "algorithm", "algo", "agent", "arm"),
    "task": ("task", "env", "environment", "game"),
    "seed": ("seed", "run", "run_id", "trial", "id", "rep", "index", "unnamed:_0"),
    "score": ("score", "final_return", "return", "reward", "value"),
    "step": ("step", "steps", "timestep", "global_step", "epoch", "iteration"),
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
                f"{where}: {method} has a score for this run already. Give only the final ones."
            )
        own[(len(own),) if seed is None else seed] = score

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            method: {task: np.array(list(seeds.values())) for task, seeds in own.items()}
            for method, own in self.scores.items()
        }


def load(sources: Sequence[Source | Mapping[str, Any]], metric: str | None) -> Table:
    """A dict names its values: places, runs, or arrays of scores."""
    table, folders, sheets, named = Table(metric or "score"), [], {}, {}
    for label, own in _labelled(sources):
        if isinstance(own, list) and own and all(isinstance(run, Run) for run in own):
            named[label] = [Member(run, label, label) for run in own]
        elif not isinstance(own, str | os.PathLike | Run):
            _add_array(table, label, own)
        elif (
            isinstance(own, Run) or files.locate(own).is_dir() or not tables.suffix(os.fspath(own))
        ):
            folders.append((label, own))
        else:
            sheets[files.on_disk(own).resolve()] = label
    stems = [path.stem for path in sheets]
    for path, label in sheets.items():
        unnamed = path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}/{path.stem}"
        _add_table(
            table, path, label, unnamed, None if folders and "/" in (metric or "") else metric
        )
    if folders or named:
        _add_runs(table, named | (finding.find(folders) if folders else {}), metric)
    if not table.scores:
        raise UserError(" ".join(["There is no score to compare.", *table.notes]))
    _match_lone_tasks(table)
    spelt: dict[str, str] = {}
    for name in table.scores:
        if (twin := spelt.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            table.notes.append(f"{twin} and {name} count as two methods. Are they one?")
    return table


def _labelled(sources: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for source in sources:
        if isinstance(source, Mapping):
            yield from ((str(label), own) for label, own in source.items())
        elif isinstance(source, str | os.PathLike | Run):
            yield "", source
        elif isinstance(source, list) and all(
            isinstance(s, str | os.PathLike | Run) for s in source
        ):
            yield from _labelled(source)
        else:
            raise UserError('Give each array of scores a name, as in compare({"ours": scores}).')


def _match_lone_tasks(table: Table) -> None:
    """Runs on one task do not name it, while another tool's table may."""
    tasks = {task for own in table.scores.values() for task in own}
    if len(tasks) == 2 and "" in tasks and all(len(own) == 1 for own in table.scores.values()):
        table.notes.append(f"Scores that name no task are taken to be on {max(tasks)}.")
        table.scores = {name: {"": next(iter(own.values()))} for name, own in table.scores.items()}


def _add_array(table: Table, method: str, scores: Any) -> None:
    each = aggregates.by_task(scores)
    tasks = scores if isinstance(scores, Mapping) else range(len(each)) if each[1:] else [""]
    for task, runs in zip(tasks, each, strict=True):
        for score in runs.tolist():
            table.add(method, str(task), None, score, method)


def _add_runs(table: Table, arms: Arms, metric: str | None) -> None:
    table.arms = arms
    finished = [member for arm in arms.values() for member in arm if member.is_finished]
    logged = {key for member in finished for key in member.lines[-1]}
    table.metric = metric or next((key for key in _USUAL if key in logged), _USUAL[0])
    if twice := set(arms) & set(table.scores):
        raise UserError(
            f"Both runs and a table are called {min(twice)}. Name one, as in NAME=PATH."
        )
    places = {
        str(saved_config.bare(arm[0].config.get("env"))) for arm in arms.values() if not arm[0].task
    }
    if len(places) > 1:
        table.notes.append("These ran in different environments, so a lead is no method's merit.")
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


def _add_table(table: Table, path: Path, label: str, unnamed: str, metric: str | None) -> None:
    """A long table's row is one score, and a wide table's has one for each method."""
    rows = list(tables.read_rows(path, header=None))
    if not rows:
        raise UserError(f"{path} has no scores in it.")
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    role = _roles(names, metric, path)
    wide = [name for name in names if name not in role.values()] * ("score" not in role)
    steps: dict[tuple[str, str], str] = {}
    for row in rows:
        text = {key: _text(row, name, key) for key, name in role.items()}
        cells = {name: row.cells.get(name) for name in wide}
        cells = cells or {text.get("method", ""): row.cells.get(role["score"])}
        for name, cell in cells.items():
            method, task = "/".join(filter(None, [label, name])) or unnamed, text.get("task", "")
            if wide and cell in ("", None):
                continue
            if steps.setdefault((method, task), text.get("step", "")) != text.get("step", ""):
                raise UserError(
                    f"{row.where}: {method} has scores at several steps. Keep the last."
                )
            table.add(method, task, _seed(text, role, path), _number(cell, row, method), row.where)
    for name in wide:
        filled = [row.cells.get(name) not in ("", None) for row in rows]
        if filled != sorted(filled, reverse=True):
            table.notes.append(f"In {path.name}, {name} has blanks. Were those runs that failed?")
    if not wide and (ignored := [name for name in names if name not in role.values()]):
        table.notes.append(
            f"{path.name} was read for {role['score']}, and not for {', '.join(ignored)}."
        )


def _roles(names: list[str], metric: str | None, path: Path) -> dict[str, str]:
    """The column that plays each role, if one does."""
    folded = {tables.fold(name): name for name in names}
    wanted = _COLUMNS | ({"score": (tables.fold(metric),)} if metric else {})
    found = {role: [folded[n] for n in usual if n in folded] for role, usual in wanted.items()}
    role = {key: own[0] for key, own in found.items() if own}
    if (
        "score" in role
        and not (metric or "score" in folded or role.keys() - {"score"})
        and names[1:]
    ):
        del role["score"]  # among other methods, one that happens to be called `reward`
    if "score" not in role and (metric or "method" in role or not set(names) - set(role.values())):
        raise UserError(
            f"{path} has no column {metric or 'score'}. Name one of {names} with --metric."
        )
    return role


def _text(row: tables.Row, name: str, role: str) -> str:
    own = "" if (value := row.cells.get(name)) is None else str(value).strip()
    if role in ("method", "task") and not own:
        raise UserError(f"{row.where}: the {role} is empty.")
    return own


def _seed(text: Mapping[str, str], role: Mapping[str, str], path: Path) -> Any:
    if not (seed := text.get("seed")):
        return None
    plain = int(seed.partition(".")[0]) if re.fullmatch(r"\d+(\.0*)?", seed) else seed
    # Anything but a seed only numbers the rows of its own file.
    return plain if tables.fold(role["seed"]) == "seed" else (plain, path)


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
