"""A picture of one run's learning curves."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.run import files
from jaxrl.run.results import Run

# Each panel's title, and its metrics with their labels. A panel with no data is left out.
PANELS: Mapping[str, Mapping[str, str]] = {
    "Held-out problems": {
        "eval/success": "success: right and stopped",
        "eval/accuracy": "answer right",
        "eval/stopped": "stopped cleanly",
    },
    "Reward": {"train/reward": "training", "eval/reward": "held-out"},
    "Return": {"train/return": "training", "eval/return": "evaluation"},
    "Length": {"train/length": "training", "eval/length": "evaluation"},
    "Value estimate": {"train/q": "training", "train/value": "imagined"},
    "Forecast's squared error": {
        "eval/forecast_error": "the model",
        "eval/repeat_error": "repeating the last",
    },
    "Cross-entropy": {"train/cross_entropy": "training", "eval/loss": "held-out"},
    "Chosen ranked above rejected": {
        "train/preference_accuracy": "training",
        "eval/preference_accuracy": "held-out",
    },
    "Entropy (nats)": {"train/entropy": "training"},
}
_MARKERS = "os^"


def save_curves(run: Run, path: Path) -> bool:
    """Returns whether there was anything to draw."""
    lines = run.metrics
    logged = {key for line in lines for key, value in line.items() if value is not None}
    panels = {title: keys for title, keys in PANELS.items() if logged & set(keys)}
    seeds = [own.metrics for own in run.seeds.values() if own != run]
    if not panels:
        return False
    figure = Figure(figsize=(4 * len(panels), 3.4), dpi=130, layout="constrained")
    for axes, (title, keys) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for (key, label), marker in zip(keys.items(), _MARKERS, strict=False):
            if key in logged:
                steps, values = _series(lines, key)
                sparse = key.startswith("eval/") or len(steps) == 1
                style: Any = {"marker": marker, "markersize": 4} if sparse else {"linewidth": 1}
                named = f"{label}, mean of {len(seeds)} seeds" if seeds else label
                [drawn] = axes.plot(steps, values, label=named, zorder=3, **style)
                for own in seeds:
                    axes.plot(*_series(own, key), color=drawn.get_color(), linewidth=0.5, alpha=0.3)
        if "eval/success" in keys:
            axes.set_ylim(-0.02, 1.02)
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(picture := io.BytesIO(), format="png")
    files.write_bytes(path, picture.getvalue())
    return True


def _series(lines: list[dict[str, Any]], key: str) -> tuple[list[int], list[float]]:
    known = [line for line in lines if line.get(key) is not None]
    return [line["step"] for line in known], [line[key] for line in known]
