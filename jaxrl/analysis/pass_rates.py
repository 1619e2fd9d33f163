"""pass@k curves, with intervals over problems."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.errors import UserError
from jaxrl.ops import pass_rates
from jaxrl.run import files
from jaxrl.run.results import Run
from jaxrl.stats.aggregates import Interval, bootstrap, mean


def pass_at_k(success: ArrayLike, k: int | Sequence[int]) -> Interval:
    """The unbiased chance that some of `k` samples succeeds, with a 95% interval over problems.

    `success` is `[problem, sample]` flags, or `[run, problem, sample]` on the same problems.
    """
    flags = np.asarray(success)
    if flags.ndim not in (2, 3) or not flags.size or not np.isin(flags, (0, 1)).all():
        raise UserError("success must be true or false, shaped [problem, sample].")
    ks, runs = np.atleast_1d(k), flags.reshape(-1, *flags.shape[-2:]).astype(bool)
    if ks.dtype.kind not in "iu" or ks.min() < 1 or ks.max() > flags.shape[-1]:
        raise UserError(f"k must be whole, from 1 to the {flags.shape[-1]} samples of a problem.")
    each = (np.mean([pass_rates.pass_at_k(run, int(one)) for run in runs], axis=0) for one in ks)
    found = np.array([bootstrap(mean, rates, replicates=2000) for rates in each])
    return Interval(*(found.T if np.ndim(k) else found[0]))


def successes(run: Run) -> dict[int, np.ndarray]:
    """`[problem, sample]` flags of the first and the last evaluation, by step."""
    steps = [line["step"] for line in run.metrics if "eval/success" in line]
    paths = {step: run.path / "evaluations" / f"{step}.npz" for step in steps[:1] + steps[-1:]}
    return {
        step: np.load(io.BytesIO(files.on_disk(path).read_bytes()))["success"]
        for step, path in paths.items()
        if path.exists()
    }
