"""Pictures of a comparison. Each returns a matplotlib figure, which a notebook shows."""

import io
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.analysis import pass_rates
from jaxrl.analysis.arms import Member
from jaxrl.analysis.comparison import Comparison
from jaxrl.errors import UserError, suggest
from jaxrl.stats.verdicts import mean_interval

# Told apart with any kind of colour vision. Past eight arms, the dashes change.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
_REFERENCE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1.2}
_BASE = "base pass@1, best temperature"
_MOST_POINTS = 60


class Picture(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it without pyplot."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def plot_curves(comparison: Comparison, *, metric: str | None = None) -> Figure:
    """A logged metric against steps: each arm's mean, with a 95% Student interval over seeds."""
    arms, metric = _arms(comparison), metric or comparison._table.metric
    logged = {key for arm in arms.values() for m in arm for line in m.lines for key in line}
    if metric not in logged:
        raise UserError(f"No run logs {metric}. {suggest(metric, logged)}")
    tasks = list(dict.fromkeys(member.task for arm in arms.values() for member in arm))
    figure, panels = _figure(len(tasks))
    for axes, task in zip(panels, tasks, strict=True):
        for (name, arm), style in zip(arms.items(), _styles(), strict=False):
            members = [member for member in arm if member.task == task]
            if len((curve := _curve(members, metric))[0]):
                _band(axes, *curve, label=f"{name} ({len(members)})", **style)
        if comparison._base is not None and metric == comparison.metric and len(tasks) == 1:
            axes.axhline(comparison._base, label=_BASE, **_REFERENCE)
        axes.set(xlabel="step", ylabel=_text(metric), title=_text(task))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _with_legend(figure, panels[0], "mean and 95% interval (seeds)")


def plot_scores(comparison: Comparison) -> Figure:
    """Every run's final score, and each method's mean with a 95% Student interval."""
    names = list(comparison.scores)
    figure, [axes] = _figure(1, height=1.1 + 0.45 * len(names))
    for row, (name, style) in enumerate(zip(names, _styles(), strict=False)):
        runs = np.concatenate(list(comparison.scores[name].values()))
        spread = np.random.default_rng(0).uniform(0.1, 0.3, len(runs))
        axes.scatter(runs, row + spread, s=12, color=style["color"], alpha=0.45, linewidths=0)
        centre, low, high = mean_interval(comparison.scores[name])
        axes.plot(centre, row, "o", color=style["color"])
        if np.isfinite(high):
            axes.plot([low, high], [row, row], color=style["color"], linewidth=2.5)
    if comparison._base is not None:
        axes.axvline(comparison._base, label=_BASE, **_REFERENCE)
        figure.legend(loc="outside upper right", frameon=False, fontsize="small")
    axes.set_yticks(range(len(names)), map(_text, names))
    axes.set(ylim=(len(names) - 0.4, -0.5))
    axes.set_xlabel(f"{_text(comparison.metric)}: runs, and their mean with a 95% interval")
    return figure


def plot_profiles(comparison: Comparison) -> Figure:
    """The share of runs that score above each threshold, with bootstrap bands."""
    figure, [axes] = _figure(1)
    thresholds, profiles = comparison._profiles
    for (name, profile), style in zip(profiles.items(), _styles(), strict=False):
        _band(
            axes, thresholds, *np.broadcast_arrays(*profile), label=name, **style | {"marker": ""}
        )
    if comparison._base is not None:
        axes.axvline(comparison._base, label=_BASE, **_REFERENCE)
    axes.set(xlabel=_text(comparison.metric), ylabel="share of runs above", ylim=(-0.02, 1.02))
    return _with_legend(figure, axes, "performance profile")


def plot_pass_at_k(comparison: Comparison) -> Figure:
    """Each language arm's last evaluation, and the first arm's first, with bands over problems."""
    curves: dict[str, list[np.ndarray]] = {}
    before: list[np.ndarray] = []
    for name, arm in _arms(comparison).items():
        found = [
            pass_rates.successes(m.run) for m in arm if m.is_finished and m.task == arm[0].task
        ]
        if found and all(found):
            curves[name] = [own[max(own)] for own in found]
            before = before or [own[min(own)] for own in found]
    if not curves:
        raise UserError("pass@k needs language runs whose held-out answers can be checked.")
    untrained = any(arm[0].config["steps"] == 0 for arm in _arms(comparison).values())
    figure, [axes] = _figure(1)
    styled = list(zip(curves.items(), _styles(), strict=False))
    styled += [(("before training", before), {"color": "0.5"})] * (not untrained)
    for (name, flags), style in styled:
        samples = flags[0].shape[1]
        ks = sorted({2**power for power in range(samples.bit_length())} | {samples})
        _band(axes, np.array(ks), *pass_rates.pass_at_k(flags, ks), label=name, **style)
    if comparison._base is not None:
        axes.axhline(comparison._base, label=_BASE, **_REFERENCE)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="k", ylabel="pass@k", ylim=(-0.02, 1.02))
    return _with_legend(figure, axes, "95% interval over problems")


def _arms(comparison: Comparison) -> Mapping[str, list[Member]]:
    if not comparison._table.arms:
        raise UserError("This picture needs run folders. A table holds only final scores.")
    return comparison._table.arms


def _curve(members: list[Member], metric: str) -> list[np.ndarray]:
    """Steps, and the mean and its interval, as far as every finished run goes."""
    members = [member for member in members if member.is_finished] or members
    series = [
        np.array([(line["step"], line[metric]) for line in m.lines if line.get(metric) is not None])
        for m in members
    ]
    if not (series := [own for own in series if len(own)]):
        return [np.zeros(0)] * 4
    first, last = max(own[0, 0] for own in series), min(own[-1, 0] for own in series)
    steps = np.unique(np.concatenate([own[:, 0] for own in series]))
    if not len(steps := steps[(steps >= first) & (steps <= last)]):
        return [steps] * 4
    values = np.array([np.interp(steps, *own.T) for own in series])
    # A noisy metric is averaged over stretches of steps, within each seed.
    stretches = np.array_split(np.arange(len(steps)), min(len(steps), _MOST_POINTS))
    points = [(steps[at].mean(), *mean_interval(values[:, at].mean(axis=1))) for at in stretches]
    return list(np.array(points).T)


def _band(
    axes: Axes, x: Any, centre: Any, low: Any, high: Any, *, label: str, **style: Any
) -> None:
    style = {"marker": "o" if len(x) <= 12 else "", "markersize": 4} | style
    axes.plot(x, centre, label=_text(label), **style)
    if np.isfinite([low, high]).all():
        axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _styles() -> Iterator[dict[str, Any]]:
    for dashes, colour in itertools.cycle(itertools.product(("-", ":", "-."), COLOURS)):
        yield {"color": colour, "linestyle": dashes}


def _figure(panels: int, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    columns = min(panels, 3)
    rows = -(-panels // columns)
    figure = Picture(figsize=(3.6 + 4 * columns, height * rows), dpi=100, layout="constrained")
    made = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, made


def _with_legend(figure: Figure, axes: Axes, title: str) -> Figure:
    options: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "alignment": "left"}
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside right upper",
        title=title,
        frameon=False,
        **options,
    )
    return figure


def _text(name: str) -> str:
    """Matplotlib reads `$` as maths, and hides a label that begins with an underscore."""
    short = name if len(name) <= 44 else f"{name[:20]}...{name[-21:]}"
    return short.replace("$", r"\$").lstrip("_")
