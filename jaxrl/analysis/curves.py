"""A picture of one run's learning curves."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl.run.results import Run

# Each panel's title, and its metrics with their labels. A panel with no data is left out.
PANELS: Mapping[str, Mapping[str, str]] = {
    "Held-out problems": {
        "eval/success": "success: right and stopped",
        "eval/accuracy": "answer right",
        "eval/stopped": "stopped cleanly",
    },
    "Reward": {"train/reward": "training", "eval/reward": "held-out"},
    "Cross-entropy": {"train/cross_entropy": "training", "eval/loss": "held-out"},
    "Entropy (nats a token)": {"train/entropy": "training"},
}
_MARKERS = "os^"


def save_curves(run: Run, path: Path) -> bool:
    """Returns whether there was anything to draw."""
    lines = run.metrics
    logged = {key for line in lines for key, value in line.items() if value is not None}
    panels = {title: keys for title, keys in PANELS.items() if logged & set(keys)}
    if not panels:
        return False
    figure = Figure(figsize=(4 * len(panels), 3.4), dpi=130, layout="constrained")
    for axes, (title, keys) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for (key, label), marker in zip(keys.items(), _MARKERS, strict=False):
            if points := [(line["step"], line[key]) for line in lines if line.get(key) is not None]:
                sparse = key.startswith("eval/") or len(points) == 1
                style = {"marker": marker, "markersize": 4} if sparse else {"linewidth": 1}
                axes.plot(*zip(*points, strict=True), label=label, **style)
        if "eval/success" in keys:
            axes.set_ylim(-0.02, 1.02)
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(path)
    return True
