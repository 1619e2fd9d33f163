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
    open_pairs = list(itertools.combinations(runs, 2))
    decided: dict[tuple[str, str], Decision] = {}
    signs = _signs(round_size, relabellings, rng := np.random.default_rng(seed))
    # For each pair and round, `[relabelling]` sums of differences. The first is the observed one.
    sums, done = {pair: [np.zeros(len(signs))] for pair in open_pairs}, 0
    for end in range(round_size, (rounds + 1) * round_size, round_size):
        if not open_pairs or any(len(runs[name]) < end for pair in open_pairs for name in pair):
            break
        for pair in open_pairs:
            both = np.concatenate([runs[name][done:end] for name in pair])
            differences = signs @ (both - both.mean())
            rng.shuffle(differences[1:])
            sums[pair].append(sums[pair][-1] + differences)
        done = end
        # Holm's step-down. The paper's maximum over pairs erred 5.6% of the time for four methods.
        while found := {
            pair: side
            for pair in open_pairs
            if (side := _crossing(sums[pair][1:], alpha / len(open_pairs) / rounds))
        }:
            decided |= {pair: Decision(pair, pair[side < 0], end) for pair, side in found.items()}
            open_pairs = [pair for pair in open_pairs if pair not in found]
    undecided = {name for pair in open_pairs for name in pair if done < rounds * round_size}
    return Decisions(
        [decided.get(pair, Decision(pair, None, done)) for pair in sums],
        [name for name in runs if name in undecided],
    )


def _crossing(sums: list[np.ndarray], share: float) -> int:
    """The sign of the observed sum where it first passes a boundary, or 0. Rounds spend `share`."""
    alive = np.ones(len(sums[0]), bool)
    for number, own in enumerate(sums, 1):
        # Shares are of all the relabellings, those that stopped earlier included.
        spare = int(share * number * len(alive)) - int((~alive).sum())
        sizes = np.abs(own)
        alive &= sizes <= np.partition(sizes[alive], -spare - 1)[-spare - 1] * (1 + 1e-9)
        if not alive[0]:
            return int(np.sign(own[0]))
    return 0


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
