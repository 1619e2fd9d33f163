"""Runs slots and turns together, until enough groups have finished."""

from collections.abc import Callable

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch
from jaxrl.language.slots import Slots
from jaxrl.language.turns import Turns


def wanted(batch: Batch, groups: int | None, including: np.ndarray) -> tuple[int, np.ndarray]:
    """How many groups must finish, and `[group]` flags of those that must be among them."""
    firsts = batch.firsts
    own = firsts.repeat(len(batch.group) // max(len(firsts), 1))
    if not len(own) or not all(
        np.array_equal(batch[k], batch[k][own]) for k in ("group", "prompt")
    ):
        raise UserError(
            "context.finish needs groups of one size, each in adjacent rows and with one prompt."
        )
    count = len(firsts) if groups is None else groups
    chosen = np.isin(batch.group[firsts], including) | (count == len(firsts))
    if not max(chosen.sum(), 1) <= count <= len(firsts):
        raise UserError(
            f"context.finish cannot give {count} of {len(firsts)} groups, including {chosen.sum()}."
        )
    return count, chosen


def generate(
    batch: Batch,
    slots: Slots,
    turns: Turns,
    count: int,
    chosen: np.ndarray,
    on_ready: Callable[[np.ndarray], None],
) -> np.ndarray:
    """`[sequence]` flags of the groups `chosen`, and of the first others to finish: `count` in all.

    While there is more to decode, `on_ready` hears the flags of their sequences that have finished.
    """
    finished, chosen = batch.finished.reshape(len(chosen), -1), chosen.copy()
    promptly = count < len(chosen) or any(problem.has_turns for problem in batch.problem)
    while True:
        chosen[np.flatnonzero(finished.all(axis=1) & ~chosen)[: count - chosen.sum()]] = True
        if chosen.sum() == count and finished[chosen].all():
            turns.join()  # so that what is carried over waits for nothing
            return chosen.repeat(finished.shape[1])
        on_ready((finished & chosen[:, None]).ravel())
        ended = slots.advance(promptly=promptly)
        for row in ended or ():
            turns.end(row, slots.clock)
        answered = turns.join(np.inf if ended is None else slots.clock)
        slots.resume([row for row in answered if not batch.finished[row]])
        slots.release([row for row in [*(ended or ()), *answered] if batch.finished[row]])
