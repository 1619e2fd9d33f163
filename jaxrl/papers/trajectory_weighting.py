"""Harnessing Mixed Offline RL Datasets via Trajectory Weighting, arXiv 2306.13085."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxrl.data.datasets import DatasetPart
from jaxrl.data.episodes import Episode
from jaxrl.envs.spaces import Spaces
from jaxrl.run.parts import Positive

__all__ = ["by_advantage", "by_return"]


def by_return(
    spaces: Spaces, *, dataset: DatasetPart, temperature: Positive = 0.1
) -> Iterator[Episode]:
    """Draws a transition by `exp(score / temperature)`: its episode's return, scaled to 0 to 1."""
    episodes = list(dataset(spaces))
    return _weighted(episodes, _returns(episodes), temperature)


def by_advantage(
    spaces: Spaces, *, dataset: DatasetPart, temperature: Positive = 0.1
) -> Iterator[Episode]:
    """The same, with what is left of the return after a linear fit on the first observation."""
    returns = _returns(episodes := list(dataset(spaces)))
    starts = np.array([np.append(one.observation[0], 1) for one in episodes], float)
    return _weighted(episodes, returns - starts @ np.linalg.lstsq(starts, returns)[0], temperature)


def _returns(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([np.sum(one.reward, dtype=float) for one in episodes])


def _weighted(episodes: Sequence[Episode], score: np.ndarray, heat: float) -> Iterator[Episode]:
    rounding = 1e-9 * np.abs(_returns(episodes)).max()  # which must not be scaled up to a score
    spread = np.ptp(score) if np.ptp(score) > rounding else np.inf
    for one, weight in zip(episodes, np.exp((score - score.max()) / spread / heat), strict=True):
        yield one.replace(weight=one.weight * weight)
