"""Finds runs in folders, and groups those that differ only in their seed and task."""

import collections
import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError
from jaxrl.run import files, saved_config
from jaxrl.run import folder as layout
from jaxrl.run.results import Run, open_run

Source = str | os.PathLike[str] | Run
SEARCH, TUNING = "search.json", "tuning"  # in the folder of a search
_DEEPEST = 4
_TASK_KEYS = ("env", "task")
_OF_AN_ENV = ("dataset", "eval_env")  # which may differ between the environments of a suite
# These change where and how a run is computed or logged, and not what it learns.
_INCIDENTAL = {"seed", "seeds", "mesh", "sample_mesh", "kernels", "remat", "micro_batch", "wandb"}
_INCIDENTAL |= {"sample_batch", "reward_workers", "saved_samples", "dump_every", "log_every"}
_INCIDENTAL |= {"eval_every", "checkpoint_every", "keep_checkpoints", "stream", "export_episodes"}


@dataclasses.dataclass(frozen=True)
class Member:
    """One seed's run. `label` is the name that its place or its user gave it, if any."""

    run: Run
    label: str
    root: str
    task: str = ""
    shared: tuple[str, ...] = ()  # other keys that its task alone decides

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return self.run.config

    @functools.cached_property
    def lines(self) -> list[dict[str, Any]]:
        return self.run.metrics

    @property
    def is_finished(self) -> bool:
        last = self.lines[-1] if self.lines else {}
        return last.get("step", -1) >= self.config["steps"] and "time/eval" in last

    def settings(self, *, with_task: bool) -> dict[str, Any]:
        ignored = _INCIDENTAL | set(() if with_task else (*_TASK_KEYS, *self.shared))
        return {k: saved_config.bare(v) for k, v in self.config.items() if k not in ignored}


Arms = dict[str, list[Member]]


def find(sources: Sequence[tuple[str, Source]]) -> Arms:
    """From `(label, place)` pairs. Tasks make one suite if every arm was run on them all."""
    members = {}
    for label, source in sources:
        root = source.path if isinstance(source, Run) else files.locate(source)
        with files.reaching(root, "read"):
            if not root.is_dir():
                raise UserError(f"There is no folder or table {root}.")
            if not (found := list(_runs(root, ()))):
                raise UserError(f"{root} holds no run.")
        for run, place in found:
            is_seed = bool(place) and re.fullmatch(r"seed_\d+", place[-1])
            own = "/".join(filter(None, [label, *(place[:-1] if is_seed else [])]))
            for seed in run.seeds.values():
                members[seed.path] = Member(
                    seed, own, "/".join([root.name, *place[: -1 if is_seed else None]])
                )
    shared = tuple(key for key in _OF_AN_ENV if _goes_with_task(key, list(members.values())))
    found_all = [dataclasses.replace(member, shared=shared) for member in members.values()]
    unlabelled = [dataclasses.replace(member, label="") for member in found_all]
    for candidates in (found_all, unlabelled):  # a folder's name may hold its task's
        suite = _group(candidates, with_task=False)
        tasks = {frozenset(member.task for member in arm) for arm in suite}
        if len(tasks) == 1 and len(suite) > 1 and (candidates is found_all or len(*tasks) > 1):
            return _named(suite, by_settings=candidates is unlabelled)
    return _named(_group(found_all, with_task=True), by_settings=False)


def differences(configs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each dotted key at which any two differ, every one's value."""
    flat = {name: dict(_leaves(config, "")) for name, config in configs.items()}
    keys = dict.fromkeys(key for own in flat.values() for key in own)
    table = {key: {name: own.get(key) for name, own in flat.items()} for key in keys}
    return {key: row for key, row in table.items() if len(set(map(repr, row.values()))) > 1}


def _runs(folder: Path, place: tuple[str, ...]) -> Iterator[tuple[Run, tuple[str, ...]]]:
    if (folder / layout.MANIFEST).exists():
        if (folder / layout.CONFIG).exists():
            yield open_run(folder), place
    elif len(place) < _DEEPEST:
        for name in sorted(files.names(folder), key=_naturally):
            is_tuning = name == TUNING and (folder / SEARCH).exists()  # whose scores are flattered
            if (folder / name).is_dir() and not is_tuning:
                yield from _runs(folder / name, (*place, name))


def _group(members: list[Member], *, with_task: bool) -> list[list[Member]]:
    tasks = {_task_of(member): member for member in members}
    table = differences({task: json.loads(task) for task in tasks})
    groups = collections.defaultdict(list)
    for member in members:
        label, task = member.label, ""
        if not with_task:
            task = _describe(table, _task_of(member))
            label = re.sub(r"(^|(?<=[,/]))(env|task)(\.[^=]*)?=[^,/]*,?", "", label).strip(",/")
        key = label, json.dumps(member.settings(with_task=with_task), sort_keys=True)
        groups[key].append(dataclasses.replace(member, label=label, task=task))
    return list(groups.values())


def _named(groups: list[list[Member]], *, by_settings: bool) -> Arms:
    """By the first of their labels, folders and differences that tells them all apart."""
    settings = {str(n): arm[0].settings(with_task=not arm[0].task) for n, arm in enumerate(groups)}
    table = differences(settings)
    labels = [arm[0].label or arm[0].root for arm in groups]
    choices = [
        [
            re.sub(r"(?:[a-z_0-9]+\.)+(\w+\.\w+=)", r"\1", label) for label in labels
        ],  # long keys' ends
        labels,
        [arm[0].root for arm in groups],
        [f"{arm[0].root} ({_describe(table, str(n))})" for n, arm in enumerate(groups)],
        [f"{arm[0].root} ({n + 1})" for n, arm in enumerate(groups)],
    ]
    choices = [[_describe(table, n) for n in settings]] * by_settings + choices
    names = next(names for names in choices if len(set(names)) == len(names))
    for arm in groups:
        seen: dict[Any, Member] = {}
        for member in arm:
            if (twin := seen.setdefault((member.task, member.config["seed"]), member)) != member:
                raise UserError(
                    f"{twin.run.path} and {member.run.path} have the same config and seed, so they "
                    "count once. Leave one out, or name them as two arms, as in old=PATH new=PATH."
                )
    ordered = (sorted(arm, key=lambda m: (m.task, m.config["seed"])) for arm in groups)
    return dict(zip(names, ordered, strict=True))


def _goes_with_task(key: str, members: Sequence[Member]) -> bool:
    pairs = {(_task_of(m), json.dumps(saved_config.bare(m.config.get(key)))) for m in members}
    return len(pairs) == len(dict(pairs))


def _task_of(member: Member) -> str:
    own = next((member.config[key] for key in _TASK_KEYS if key in member.config), None)
    return json.dumps(saved_config.bare(own), sort_keys=True)


def _describe(table: Mapping[str, Mapping[str, Any]], name: str) -> str:
    own = {key: row[name] for key, row in table.items() if row[name] is not None}
    return ",".join(f"{key}={value}" if key else str(value) for key, value in list(own.items())[:6])


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, item in value.items():
        if key == "part":
            yield path, re.split("[.:]", item)[-1]
        else:
            yield from _leaves(item, f"{path}.{key}".lstrip("."))


def _naturally(name: str) -> list[Any]:
    """So that 8 comes before 16, and 3e-4 before 1e-3."""
    pieces = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", name)
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
