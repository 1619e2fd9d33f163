"""How studies with few runs fare, found by cutting many runs into many small studies.

No seed is used twice, so the studies are independent. Each effect has its direction by
construction, so each is set against a size that was fixed beforehand.
"""

import numpy as np

from jaxrl.papers.claims import Samples
from jaxrl.stats import sequential


def wrong_winners(scores: Samples, *, seeds: int = 3) -> Samples:
    """Whether each study of two arms names the one that all the runs put second. 2108.13264."""
    best, second = sorted(scores.values(), key=np.mean, reverse=True)
    studies = list(zip(_studies(best, seeds), _studies(second, seeds), strict=True))
    return {
        "by the means": np.array([x.mean() < y.mean() for x, y in studies], float),
        "one in ten": np.full(len(studies), 0.1),
        "overlap": np.array([x.min() < y.max() for x, y in studies], float),
    }


def runs_needed(scores: Samples, *, round_size: int = 5, rounds: int = 6) -> Samples:
    """The runs of each arm that AdaStop takes in each study. 2306.10882."""
    budget = round_size * rounds
    each = zip(*(_studies(own, budget) for own in scores.values()), strict=True)
    studies = (dict(zip(scores, study, strict=True)) for study in each)
    ends = [sequential.adastop(s, round_size=round_size, rounds=rounds).pairs for s in studies]
    return {
        "half its budget": np.full(len(ends), budget / 2),
        "AdaStop": np.array([max(pair.runs for pair in pairs) for pairs in ends], float),
        "decided": np.array([np.mean([bool(pair.higher) for pair in pairs]) for pairs in ends]),
    }


def tuned_and_tested(scores: Samples, *, seeds: int = 1) -> Samples:
    """Each study picks the best arm on `seeds` seeds, and tests it on as many. 2306.01324."""
    studies = np.stack([_studies(own, 2 * seeds) for own in scores.values()], axis=1)
    tuning, test = np.moveaxis(studies.reshape(*studies.shape[:2], 2, seeds).mean(axis=-1), 2, 0)
    rows, chosen = np.arange(len(studies)), tuning.argmax(axis=1)
    return {
        "on tuning seeds, less 5%": 0.95 * tuning[rows, chosen],
        "on test seeds": test[rows, chosen],
        "other winner": (chosen != test.argmax(axis=1)).astype(float),
    }


def reversal(scores: Samples) -> Samples:
    """Two agents' arms in turn on each task, the standard task's first. 2210.08607.

    Half of the seeds choose the task that is kindest to the standard task's loser, and the other
    half are judged. The ranking reverses if each agent's lead on the other's task is below a tie.
    """
    table = np.reshape(list(scores.values()), (len(scores) // 2, 2, -1))
    choosing, judged = np.array_split(table, 2, axis=2)
    means = choosing.mean(axis=2)
    loser = means[0].argmin()
    task = 1 + (means[1:, loser] - means[1:, 1 - loser]).argmax()
    lead = judged[:, loser] - judged[:, 1 - loser]
    return {
        "a tie": np.zeros_like(lead[0]),
        "the loser's lead on the standard task": lead[0],
        "the winner's lead on the chosen task": -lead[task],
    }


def _studies(scores: np.ndarray, size: int) -> np.ndarray:
    return scores[: len(scores) // size * size].reshape(-1, size)
