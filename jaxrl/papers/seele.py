"""SEELE, from Staying in the Sweet Spot, arXiv 2509.06923: hints just long enough to help."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, editing, jobs, needs, objectives, role
from jaxrl.ops.reducer import Term
from jaxrl.run.parts import Coefficient, Count, Natural
from jaxrl.tasks import Problem

__all__ = ["hinting", "imitation"]

_HINTS = "gives hints (as seele.hinting does)"
# Three points hardly fix three parameters, so they are bounded: a floor of 0.5 has no sweet spot.
_FLOOR, _SLOPE, _MIDDLE = (
    axis.ravel()
    for axis in np.meshgrid([0, 0.1, 0.2, 0.3, 0.4], [4, 8, 16, 32], np.r_[-0.25:1.25:31j])
)
_AS_GOOD = 1e-3  # in squared error


def sweet_spot(shares: np.ndarray, accuracies: np.ndarray) -> np.ndarray:
    """`[problem]`: the share to reveal for an accuracy of a half, from `[problem, round]` trials.

    It is the median over the logistic curves that fit best.
    """
    curves = _FLOOR + (1 - _FLOOR) * special.expit(_SLOPE * (shares[..., None] - _MIDDLE))
    errors = ((curves - accuracies[..., None]) ** 2).sum(axis=1)
    spots = _MIDDLE + special.logit((0.5 - _FLOOR) / (1 - _FLOOR)) / _SLOPE
    best = errors <= errors.min(axis=1, keepdims=True) + _AS_GOOD
    return np.nanmedian(np.where(best, spots, np.nan), axis=1).clip(0, 1)


@role(
    does=_HINTS,
    refuses=[jobs.HAS_TURNS, jobs.LACKS_DEMONSTRATIONS, jobs.COMPARES_SAMPLES, jobs.HIDES_SUCCESS],
)
def hinting(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    rounds: Count = 4,
    max_problems: Natural = 65_536,
) -> tuple[Any, Batch]:
    """A rollout that fills each group in `rounds`, each begun with a part of the demonstration.

    A new problem starts with all but a token of it, and a known one with its last share.
    """
    size, rest = divmod(context.group_size, rounds)
    if rest:
        raise UserError(f"config.group_size must divide into hinting's {rounds} rounds.")
    known = dict(zip(*(own.tolist() for own in state), strict=True)) if state else {}
    solutions = [context.tokenizer.encode_text(one.demonstration or "") for one in problems]
    length = np.array([max(len(ids), 1) for ids in solutions])
    share = np.array([known.get(one.key, 1.0) for one in problems])
    batches, shares, accuracies = [], [], []
    for _ in range(rounds):
        shown = np.minimum(np.rint(share * length), np.minimum(length, context.max_new_tokens) - 1)
        hints = [
            ids[: int(n)] for ids, n in zip(solutions, shown, strict=True) for _ in range(size)
        ]
        begun = editing.extend(context.begin(problems, group_size=size), hints)
        batches.append(context.finish(begun, reward=True)[0])
        shares.append(shown / length)
        accuracies.append(context.succeeded(batches[-1]).reshape(-1, size).mean(axis=1))
        share = sweet_spot(np.stack(shares, axis=1), np.stack(accuracies, axis=1))
    context.log("hint_share", np.mean(shares))
    context.log("last_round_success", accuracies[-1].mean())
    known |= {one.key: own for one, own in zip(problems, share, strict=True)}
    kept = slice(max(len(known) - max_problems, 0), None)
    state = np.array(list(known), np.int64)[kept], np.array(list(known.values()))[kept]
    batch = Batch.merge(batches)
    return state, batch.replace(hint=batch.given)


@needs("hint")
@role(relies_on=_HINTS)
def imitation(batch: Batch, *, coefficient: Coefficient = 0.001) -> objectives.Terms:
    """A penalty: the cross-entropy of the hints."""
    return {"imitation": Term(-batch.logprob, batch.hint, coefficient=coefficient)}
