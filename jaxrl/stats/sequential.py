"""AdaStop, arXiv 2306.10882: a permutation test that may be looked at after each round of runs."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.errors import UserError
from jaxrl.stats.aggregates import by_task


class Decision(NamedTuple):
    """`higher` names one of the pair, or is None if they were not told apart after `runs` each."""

    pair: tuple[str, str]
    higher: str | None
    runs: int


class Decisions(NamedTuple):
    """`waiting` are the methods that need another round. Once there are none, it is final."""

    pairs: list[Decision]
    waiting: list[str]


def adastop(
    scores: Mapping[str, ArrayLike],
    *,
    round_size: int = 5,
    rounds: int = 6,
    alpha: float = 0.05,
    relabellings: int = 10_000,
    seed: int = 0,
) -> Decisions:
    """Compares every pair of methods, from their `[runs]` scores in the order that they were run.

    The chance of any false decision stays within `alpha`, if `round_size` and `rounds` were fixed
    before looking.
    """
    if len(scores) < 2 or round_size < 2 or rounds < 1 or not 0 < alpha < 1:
        raise UserError("AdaStop needs two methods, rounds of two runs, and an alpha below 1.")
    runs = {name: np.concatenate(by_task(own)) for name, own in scores.items()}
    open_pairs, decided = list(itertools.combinations(runs, 2)), {}
    signs = _signs(round_size, relabellings, rng := np.random.default_rng(seed))
    sums = {pair: np.zeros(len(signs)) for pair in open_pairs}  # the first is the observed one
    alive, done = np.ones(len(signs), bool), 0
    for number in range(1, rounds + 1):
        end = number * round_size
        if not open_pairs or any(len(runs[name]) < end for pair in open_pairs for name in pair):
            break
        for pair in open_pairs:
            both = np.concatenate([runs[name][done:end] for name in pair])
            # Each pair is relabelled on its own. One relabelling for all would make them more
            # alike than they are: four equal methods were then told apart 5.6% of the time.
            differences = signs @ (both - both.mean())
            rng.shuffle(differences[1:])
            sums[pair] += differences
        done = end
        # Shares are of all the relabellings, those that stopped earlier included.
        spare = int(alpha * number / rounds * len(alive)) - int((~alive).sum())
        while open_pairs:
            largest = np.abs([sums[pair] for pair in open_pairs]).max(axis=0)
            boundary = np.sort(largest[alive])[-spare - 1] * (1 + 1e-9)
            if largest[0] <= boundary:
                alive &= largest <= boundary
                break
            open_pairs.remove(pair := max(open_pairs, key=lambda pair: abs(sums[pair][0])))
            decided[pair] = Decision(pair, pair[int(sums[pair][0] < 0)], end)
    undecided = {name for pair in open_pairs for name in pair if done < rounds * round_size}
    return Decisions(
        [decided.get(pair, Decision(pair, None, done)) for pair in sums],
        [name for name in runs if name in undecided],
    )


def _signs(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`[relabelling, 2 * size]`: +1 for the first method's runs. The first is the observed one."""
    observed = np.repeat([1.0, -1.0], size)
    if math.comb(2 * size, size) > count:
        return np.vstack([observed, rng.permuted(np.tile(observed, (count - 1, 1)), axis=1)])
    # Each equally often, so that one pair's first round is an exact test.
    chosen = np.array(list(itertools.combinations(range(2 * size), size)))
    every = np.full((len(chosen), 2 * size), -1.0)
    np.put_along_axis(every, chosen, 1.0, axis=1)
    return np.tile(every, (-(-count // len(every)), 1))
