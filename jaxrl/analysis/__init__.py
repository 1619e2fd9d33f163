"""Statistics, plots and reports. It reads run folders, and runs nothing that is in them."""

from jaxrl.analysis.comparison import Comparison, compare
from jaxrl.analysis.continual import TaskCurves, forgetting, forward_transfer, task_curves
from jaxrl.analysis.forecasts import plot_imagined
from jaxrl.analysis.pages import report
from jaxrl.analysis.pass_rates import pass_at_k
from jaxrl.analysis.plots import plot_curves, plot_pass_at_k, plot_profiles, plot_scores
from jaxrl.stats.aggregates import (
    bootstrap,
    iqm,
    mean,
    median,
    optimality_gap,
    performance_profile,
    probability_of_improvement,
)
from jaxrl.stats.fits import fit_power_law, fit_sigmoid
from jaxrl.stats.sequential import adastop
from jaxrl.stats.verdicts import verdict

__all__ = [
    "Comparison",
    "TaskCurves",
    "adastop",
    "bootstrap",
    "compare",
    "fit_power_law",
    "fit_sigmoid",
    "forgetting",
    "forward_transfer",
    "iqm",
    "mean",
    "median",
    "optimality_gap",
    "pass_at_k",
    "performance_profile",
    "plot_curves",
    "plot_imagined",
    "plot_pass_at_k",
    "plot_profiles",
    "plot_scores",
    "probability_of_improvement",
    "report",
    "task_curves",
    "verdict",
]
