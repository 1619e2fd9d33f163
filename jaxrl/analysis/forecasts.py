"""A picture of what a run's world model imagined, beside what happened."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl.analysis.arms import Source
from jaxrl.analysis.plots import COLOURS, Picture
from jaxrl.errors import UserError
from jaxrl.run import files
from jaxrl.run.results import Run, open_run

_MOST_ENTRIES = 5


def plot_imagined(run: Source) -> Figure:
    """The first seed's last evaluation: the model saw each episode's start, then its actions."""
    own = next(iter((run if isinstance(run, Run) else open_run(run)).seeds.values()))
    if not (shown := latest(own)):
        raise UserError(f"{own.path} has no evaluation of a world model.")
    real = shown["real"]
    is_picture = real.ndim == 5 and real.shape[-1] in (1, 3) and min(real.shape[2:4]) >= 8
    return (_frames if is_picture else _lines)(real, shown["imagined"], shown["mask"])


def latest(run: Run) -> Mapping[str, np.ndarray]:
    steps = [line["step"] for line in run.metrics if "eval/forecast_error" in line]
    if not steps or not (path := run.path / "imagined" / f"{steps[-1]}.npz").exists():
        return {}
    return dict(np.load(io.BytesIO(files.on_disk(path).read_bytes())))


def _frames(real: np.ndarray, imagined: np.ndarray, mask: np.ndarray) -> Figure:
    (episodes, time), context = mask.shape, real.shape[1] - imagined.shape[1]
    figure = Picture(figsize=(11, 0.5 + 1.15 * episodes), dpi=100, layout="constrained")
    grid: Any = figure.subplots(2 * episodes, time, squeeze=False)
    for (row, step), axes in np.ndenumerate(grid):
        (episode, is_imagined), ahead = divmod(row, 2), step - context
        axes.set(xticks=[], yticks=[], frame_on=False)
        if mask[episode, step] and not (is_imagined and ahead < 0):
            frame = imagined[episode, ahead] if is_imagined else real[episode, step]
            axes.imshow(np.clip(frame, 0, 1), cmap="gray", vmin=0, vmax=1)
        if not step:
            axes.set_ylabel(["real", "imagined"][is_imagined], rotation=0, ha="right", va="center")
        if not row:
            axes.set_title("seen" if ahead < 0 else f"+{ahead + 1}", fontsize="small")
    return figure


def _lines(real: np.ndarray, imagined: np.ndarray, mask: np.ndarray) -> Figure:
    real, imagined = (x.reshape(*x.shape[:2], -1) for x in (real, imagined))
    context, ahead = real.shape[1] - imagined.shape[1], np.arange(real.shape[1])
    ahead = ahead + 1 - context
    moves = np.flatnonzero(np.ptp(real[mask], axis=0))  # a wall, say, shows nothing
    entries = (moves if len(moves) else np.arange(real.shape[2]))[:_MOST_ENTRIES]
    figure = Picture(figsize=(max(2.6 * len(entries), 6), 3), dpi=100, layout="constrained")
    for axes, entry in zip(
        figure.subplots(1, len(entries), squeeze=False)[0], entries, strict=True
    ):
        for true, guess, alive, colour in zip(real, imagined, mask, COLOURS, strict=False):
            [solid] = axes.plot(ahead[alive], true[alive, entry], color=colour, alpha=0.6)
            own = ahead[context:][alive[context:]], guess[alive[context:], entry]
            [dotted] = axes.plot(*own, ":o", color=colour, markersize=2.5)
        seen = axes.axvspan(ahead[0], 0, color="0.92", zorder=0)
        axes.set(title=f"entry {entry}", xlabel="steps ahead")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
    names = ["real (a colour for each episode)", "imagined", "seen by the model"]
    figure.legend([solid, dotted, seen], names, loc="outside upper center", ncols=3, frameon=False)
    return figure
