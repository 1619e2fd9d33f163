"""Forgetting and forward transfer over a sequence of tasks, as in Continual World, 2105.10919."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.analysis.arms import Source
from jaxrl.errors import UserError, suggest
from jaxrl.run.results import Run, open_run


class TaskCurves(NamedTuple):
    """`scores` is `[seed, evaluation, task]`, at `[evaluation]` `steps`.

    Task `k` trains from step `k * steps_each`.
    """

    steps: np.ndarray
    scores: np.ndarray
    steps_each: int


def task_curves(runs: Source | Sequence[Source], *, metric: str = "return") -> TaskCurves:
    """From the seeds of one config in `envs.sequence`. Any other `env` counts as one task."""
    given: Any = runs if isinstance(runs, list | tuple) else [runs]
    opened = (run if isinstance(run, Run) else open_run(run) for run in given)
    if not (seeds := [seed for run in opened for seed in run.seeds.values()]):
        raise UserError("task_curves needs at least one run.")
    config = seeds[0].config
    env = config.get("env", {})
    keys = [f"eval/task_{k}/{metric}" for k in range(len(env.get("tasks", ())))] or [
        f"eval/{metric}"
    ]
    tables = []
    for run in seeds:
        if not (lines := [line for line in run.metrics if keys[-1] in line]):
            logged = {key for line in run.metrics for key in line}
            raise UserError(f"{run.path} does not log {keys[-1]}. {suggest(keys[-1], logged)}")
        tables.append(np.array([[line[key] for key in ("step", *keys)] for line in lines], float))
        if not np.array_equal(tables[-1][:, 0], tables[0][:, 0]):
            raise UserError(f"{run.path} and {seeds[0].path} were evaluated at different steps.")
    scores = np.stack(tables)[..., 1:]
    return TaskCurves(tables[0][:, 0], scores, env.get("steps_each", config["steps"]))


def forgetting(curves: TaskCurves, *, last: int = 5) -> np.ndarray:
    """`[seed, task]`: the score as a task's first turn ends, less that as the run ends.

    Each is the mean of `last` evaluations, or of as many as a turn has. It may be negative.
    """
    if last < 1:
        raise UserError(f"last must be at least 1, not {last}.")
    turns = [_turn(curves, task)[:, -last:] for task in range(np.shape(curves.scores)[2])]
    final = np.asarray(curves.scores)[:, -turns[-1].shape[1] :].mean(axis=1)
    return np.stack([own.mean(axis=1) for own in turns], axis=1) - final


def forward_transfer(
    curves: TaskCurves, alone: Sequence[TaskCurves | None], *, best: float = 1.0
) -> np.ndarray:
    """`[task]`: how much of the room above training `alone` the earlier tasks have filled.

    That is `(area - area alone) / (best - area alone)`, where an area is the mean score over seeds
    while the task trains. It is NaN for a task whose runs alone are None, or leave no room.
    """
    if len(alone) != (tasks := np.shape(curves.scores)[2]):
        raise UserError(f"alone needs an entry for each of the {tasks} tasks. One may be None.")
    found = np.full(tasks, np.nan)
    for task, own in enumerate(alone):
        if own is not None:
            area = _turn(own._replace(steps_each=curves.steps_each), 0).mean()
            if area > best:
                raise UserError(f"Task {task} alone scores {area:g}. Pass a `best` above that.")
            found[task] = (_turn(curves, task).mean() - area) / (best - area or np.nan)
    return found


def _turn(curves: TaskCurves, task: int) -> np.ndarray:
    """`[seed, evaluation]` scores on a task, while it trains."""
    steps, start = np.asarray(curves.steps), task * curves.steps_each
    during = (steps > start) & (steps <= (end := start + curves.steps_each))
    if not during.any() or steps[-1] < end:
        raise UserError(
            f"Task {task} trains from step {start} to {end}. The runs must last that long, and "
            "be evaluated within it."
        )
    return np.asarray(curves.scores)[:, during, task]
