"""A checksum that each host can compute from its own shards, and that no mesh changes.

It is the sum, modulo 2^64, of each element's bits times an odd weight that depends on its position.
Odd numbers are invertible, so a change to any one element always shows.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl.run import hosts

MODULUS = 2**64


def own_pieces(array: Any) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
    """The pieces that this host answers for, each with the index of its first element."""
    if isinstance(array, np.ndarray):
        yield from [(array, [0] * array.ndim)] * hosts.leads()
        return
    for shard in array.addressable_shards:
        if shard.replica_id == 0:
            yield np.asarray(shard.data), [part.start or 0 for part in shard.index]


def of_piece(piece: np.ndarray, corner: Sequence[int]) -> int:
    total = piece[..., None].view(f"u{min(piece.dtype.itemsize, 8)}")
    for axis, start in reversed(list(enumerate([*corner, 0]))):
        if axis < piece.ndim or total.shape[-1] > 1:  # the halves of a complex number
            weights = _weights(axis, start, total.shape[-1])
            total = np.einsum("...i,i->...", total, weights, dtype=np.uint64)
        else:
            total = total[..., 0]
    return int(total)


def _weights(axis: int, start: int, length: int) -> np.ndarray:
    mixed = np.arange(start + 1, start + length + 1, dtype=np.uint64) + np.uint64(axis << 48)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    return mixed | np.uint64(1)
