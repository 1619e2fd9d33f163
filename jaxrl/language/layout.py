"""Arranges a batch into micro-batches in which completions share their prompt."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxrl.language.batch import Batch, bucket

Columns = dict[str, Any]
_WORTH_SHARING = 0.1  # of the tokens; below that, plain causal rows suit attention kernels better


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each sequence of a batch goes.

    Attributes:
      rows: `[micro_batch, prompt, completion]` indices into the batch, with -1 for padding.
      count: the micro-batches in use. Any after them only round up the shape, and are not run.
      width: the completion tokens to compute.
    """

    rows: np.ndarray
    count: int
    width: int

    @classmethod
    def of(cls, batch: Batch, micro_batch: int | None, shards: int = 1) -> "Layout":
        """At most `micro_batch` sequences at a time on each of `shards`, in the fewest tokens.

        If sharing would save little, as with long completions, each row holds just one.
        """
        sharing: dict[tuple[int, bytes], list[int]] = {}
        for row, (length, prompt) in enumerate(zip(batch.prompt_length, batch.prompt, strict=True)):
            sharing.setdefault((batch.group[row], prompt[-length:].tobytes()), []).append(row)
        sizes = np.array([len(rows) for rows in sharing.values()])
        width = min(bucket(batch.length.max()), batch.mask.shape[1])

        def split(size: int) -> tuple[int, int]:
            """The micro-batches, and each shard's rows in one, with `size` completions a row."""
            each = -(-int((-(-sizes // size)).sum()) // shards)
            at_once = _even_share(each, micro_batch and micro_batch // size)
            return -(-each // at_once), at_once

        def cost(size: int) -> float:
            tokens = math.prod(split(size)) * (bucket(batch.prompt_length.max()) + size * width)
            return tokens * (1 if size > 1 else 1 - _WORTH_SHARING)

        size = min(range(min(int(sizes.max()), micro_batch or len(batch.group)), 0, -1), key=cost)
        count, at_once = split(size)
        rows = np.full((bucket(count, 1) * at_once * shards, size), -1)
        blocks = (own[i : i + size] for own in sharing.values() for i in range(0, len(own), size))
        for place, block in zip(rows, blocks, strict=False):
            place[: len(block)] = block
        return cls(rows.reshape(-1, at_once * shards, size), count, width)

    def gather(self, batch: Batch) -> Columns:
        """The numeric columns as `[micro_batch, prompt, completion, ...]`, with padding masked."""
        # Padding repeats a real row, so that objectives meet no values that they could not handle.
        rows = np.where(self.rows < 0, np.maximum(self.rows[..., :1], 0), self.rows)
        columns = {
            name: (column[:, : self.width] if column.ndim > 1 else column)[rows]
            for name, column in batch.items()
            if name != "prompt" and column.dtype.kind in "biuf"
        }
        columns["mask"] = columns["mask"].astype(bool) & (self.rows >= 0)[..., None]
        columns["group"] = np.unique(columns["group"], return_inverse=True)[1].reshape(rows.shape)
        columns["prompt"] = batch.prompt[:, -bucket(batch.prompt_length.max()) :][rows[..., :1]]
        return columns

    def scatter(self, values: Any, batch: Batch) -> np.ndarray:
        """`[sequence, token]` from `[micro_batch, prompt, completion, token]`, zero-padded."""
        rows = self.rows[: self.count]
        column = np.zeros(batch.mask.shape, np.float32)
        column[rows[rows >= 0], : self.width] = np.asarray(values)[: self.count][rows >= 0]
        return np.where(np.arange(column.shape[1]) < batch.length[:, None], column, np.float32(0))


def _even_share(total: int, limit: int | None) -> int:
    """The size of the fewest equal pieces of `total` that are no larger than `limit`."""
    return -(-total // -(-total // (limit or total)))
