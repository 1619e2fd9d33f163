"""Changes sequences of one turn before `context.finish` writes on."""

from collections.abc import Sequence

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch

__all__ = ["cut", "extend"]


def extend(batch: Batch, ids: Sequence[Sequence[int]]) -> Batch:
    """Puts these tokens in each unfinished sequence's mouth. They are `given`, and have no loss."""
    batch = batch.copy()
    for row, own in enumerate(ids):
        span = row, slice(start := batch.length[row], start + len(own))
        if len(own) and (batch.finished[row] or span[1].stop >= batch.tokens.shape[1]):
            raise UserError(
                f"{len(own)} more tokens cannot follow the {start} of a sequence: it must be "
                f"unfinished, and leave room within config.max_new_tokens={batch.tokens.shape[1]}."
            )
        batch.tokens[span], batch.given[span], batch.turn[span] = own, True, 0
        batch.length[row] += len(own)
    return batch


def cut(batch: Batch, length: np.ndarray | int) -> Batch:
    """Sequences longer than `length` lose the rest, and are unfinished again."""
    batch, longer = batch.copy(), batch.length > length
    batch.length[:] = np.minimum(batch.length, length)
    gone = np.arange(batch.tokens.shape[1]) >= batch.length[:, None]
    for name in ("tokens", "mask", "given", "sampler_logprob", "policy_version"):
        batch[name][gone] = 0
    batch.turn[gone] = -1
    for name in ("turns", "stopped", "finished"):
        batch[name][longer] = 0
    for row in np.flatnonzero(longer):
        batch.completion[row], batch.messages[row] = "", []
    return batch
