"""Curves of performance against compute, for extrapolating a run."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from jaxrl.errors import UserError


@dataclasses.dataclass(frozen=True)
class Sigmoid:
    """`start + (ceiling - start) / (1 + (midpoint / compute) ** exponent)`."""

    start: float
    ceiling: float
    midpoint: float
    exponent: float

    def __call__(self, compute: ArrayLike) -> np.ndarray:
        with np.errstate(divide="ignore"):
            share = special.expit(self.exponent * np.log(np.asarray(compute) / self.midpoint))
        return self.start + (self.ceiling - self.start) * share


@dataclasses.dataclass(frozen=True)
class PowerLaw:
    """`floor + scale * compute ** -exponent`."""

    floor: float
    scale: float
    exponent: float

    def __call__(self, compute: ArrayLike) -> np.ndarray:
        return self.floor + self.scale * np.asarray(compute, float) ** -self.exponent


def fit_sigmoid(
    compute: ArrayLike, pass_rate: ArrayLike, *, start: float, ceiling: float | None = None
) -> Sigmoid:
    """ScaleRL's curve (arXiv 2510.13786), by least squares. `start` is the rate before training.

    Leave out the first epoch or so. Two exponents compare only when fitted with one `ceiling`.
    """
    x, y = _points(compute, pass_rate)
    if not (0 <= start < 1 and y.min() >= 0 and y.max() <= 1):
        raise UserError("Pass rates lie between 0 and 1, and `start` below 1.")

    if ceiling is not None and not start < ceiling <= 1:
        raise UserError("The ceiling must lie above `start`, and be at most 1.")
    if y[x >= np.median(x)].mean() <= start:
        raise UserError("These pass rates do not rise above `start`, so no sigmoid describes them.")

    def curve(free: Sequence[float]) -> Sigmoid:
        top = free[0] if ceiling is None else ceiling
        return Sigmoid(start, float(top), float(np.exp(free[1])), float(free[2]))

    near, far = np.log([x.min(), x.max()])
    guesses = ([(start + 1) / 2, middle, 1] for middle in np.linspace(near, far + 2, 6))
    bounds = [start, near - 10, 0.01], [1, far + 10, 20]
    return curve(_best(lambda free: curve(free)(x) - y, guesses, bounds))


def fit_power_law(compute: ArrayLike, loss: ArrayLike, *, floor: float | None = None) -> PowerLaw:
    """By least squares on the logarithm of the loss. `floor=0` gives a straight line in log-log."""
    x, y = _points(compute, loss)
    if y.min() <= (floor or 0):
        raise UserError("A power law needs losses above its floor, and above 0.")
    unit, first = x.min(), y[x.argmin()]

    def curve(free: Sequence[float]) -> PowerLaw:
        lowest = free[0] * y.min() if floor is None else floor
        return PowerLaw(
            float(lowest), float(first * np.exp(free[1]) * unit ** free[2]), float(free[2])
        )

    guesses = ([share, np.log1p(-share), 0.3] for share in (0.01, 0.5, 0.9))
    return curve(
        _best(lambda free: np.log(curve(free)(x) / y), guesses, ([0, -20, -5], [1, 20, 5]))
    )


def _points(compute: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(compute, float), np.asarray(values, float)
    if x.ndim != 1 or x.shape != y.shape or not np.isfinite([x, y]).all():
        raise UserError("A fit takes two lists of finite numbers, of the same length.")
    if len(set(x[x > 0])) < 4:
        raise UserError("A fit of three numbers needs at least four amounts of compute above 0.")
    return x[x > 0], y[x > 0]


def _best(
    errors: Callable[..., np.ndarray], guesses: Iterable[list[float]], bounds: object
) -> list[float]:
    tries = (optimize.least_squares(errors, guess, bounds=bounds) for guess in guesses)
    return list(min(tries, key=lambda found: found.cost).x)
