"""Arranges a batch into micro-batches in which completions share their prompt."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch, bucket

Columns = dict[str, Any]
_WORTH_SHARING = 0.1  # of the tokens; below that, plain causal rows suit attention kernels better
_RUNGS, _NARROWEST = 4, 32  # each rung is another copy of the model's pass to compile


def ladder(width: int) -> list[int]:
    """The widths that micro-batches may run at, widest first. A narrow batch has only its own."""
    halves = (bucket(width >> rung) for rung in range(1, _RUNGS))
    return [width, *(half for half in halves if half >= _NARROWEST and width >= 4 * _NARROWEST)]


def micro_batch_of(columns: Columns, index: Any, width: int) -> Columns:
    """`[prompt, completion, ...]` columns, with only the first `width` tokens."""
    return {
        name: column[index][:, :, :width] if column.ndim > 3 and name != "prompt" else column[index]
        for name, column in columns.items()
    }


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each sequence of a batch goes.

    Attributes:
      rows: `[micro_batch, prompt, completion]` indices into the batch, with -1 for padding.
      ends: `[rung]`. The micro-batches are in order of length, and those up to each end run at that
        rung of `ladder(width)`. Any after the last are idle or padding, and are not run.
      width: the most completion tokens to compute.
    """

    rows: np.ndarray
    ends: np.ndarray
    width: int

    @classmethod
    def of(
        cls,
        batch: Batch,
        micro_batch: int | None,
        shards: int = 1,
        whole_groups: bool = False,
        idle: np.ndarray | None = None,
    ) -> "Layout":
        """At most `micro_batch` sequences at a time on each of `shards`, in the fewest tokens.

        If sharing would save little, as with long completions, each row holds just one. With
        `whole_groups` it holds a group, even one that is larger than `micro_batch`. `idle`
        flags sequences that need not run. They go last, where they still count in denominators.
        """
        width = min(bucket(batch.length.max()), batch.mask.shape[1])
        rungs, prompt_width = ladder(width), bucket(batch.prompt_length.max())
        sharing: dict[tuple[int, bytes], list[int]] = {}
        for row, (length, prompt) in enumerate(zip(batch.prompt_length, batch.prompt, strict=True)):
            sharing.setdefault((batch.group[row], prompt[-length:].tobytes()), []).append(row)
        sizes = np.array([len(rows) for rows in sharing.values()])
        rung = (batch.length[:, None] <= rungs[1:]).sum(axis=1)
        if idle is not None:  # one always runs, so that the sampler is always checked
            rung[idle & (np.arange(len(idle)) != idle.argmin())] = len(rungs)
        ordered = [sorted(own, key=rung.__getitem__) for own in sharing.values()]

        def split(size: int) -> tuple[int, int]:
            """The micro-batches, and each shard's rows in one, with `size` completions a row."""
            each = -(-int((-(-sizes // size)).sum()) // shards)
            at_once = _even_share(each, micro_batch and max(micro_batch // size, 1))
            return -(-each // at_once), at_once

        def arranged(size: int) -> Layout:
            count, at_once = split(size)
            rows: Any = np.full((bucket(count, 1) * at_once * shards, size), -1)
            blocks = (own[i : i + size] for own in ordered for i in range(0, len(own), size))
            for place, block in zip(rows, sorted(blocks, key=lambda b: rung[b[0]]), strict=False):
                place[: len(block)] = block
            rows = rows.reshape(-1, at_once * shards, size)
            ends = np.searchsorted(rung[rows[:count, 0, 0]], np.arange(len(rungs)), "right")
            return cls(rows, ends.astype(np.int32), width)

        def cost(size: int, widths: Sequence[int]) -> float:
            tokens = split(size)[1] * sum(prompt_width + size * own for own in widths)
            return tokens * (1 if size > 1 else 1 - _WORTH_SHARING)

        if whole_groups:
            if len(sharing) > len(batch.firsts):
                raise UserError("An objective that needs whole groups needs one prompt in each.")
            return arranged(int(sizes.max()))
        # Lengths only choose between two shapes, since each is compiled anew.
        options = range(min(int(sizes.max()), micro_batch or len(batch.group)), 0, -1)
        best = min(options, key=lambda size: cost(size, [width] * split(size)[0]))
        layouts = map(arranged, [best, 1] if len(rungs) > 1 else [best])
        return min(layouts, key=lambda one: cost(one.rows.shape[2], one.widths))

    @property
    def count(self) -> int:
        """The micro-batches in use."""
        return int(self.ends[-1])

    @property
    def widths(self) -> list[int]:
        """Of each micro-batch in use."""
        return np.repeat(ladder(self.width), np.diff(self.ends, prepend=0)).tolist()

    def padding(self, batch: Batch) -> float:
        """The share of the completion tokens computed that are no sequence's."""
        return 1 - float(self.covered(batch).sum()) / (self.rows[0].size * sum(self.widths))

    def covered(self, batch: Batch) -> np.ndarray:
        """`[sequence, token]`: the tokens that are computed."""
        return self.scatter([np.ones((*self.rows.shape[1:], w)) for w in self.widths], batch) > 0

    def gather(self, batch: Batch) -> Columns:
        """The numeric columns as `[micro_batch, prompt, completion, ...]`, with padding masked."""
        # Padding repeats a real row, so that objectives meet no values that they could not handle.
        rows = np.where(self.rows < 0, np.maximum(self.rows[..., :1], 0), self.rows)
        columns = {
            name: (column[:, : self.width] if column.ndim > 1 else column)[rows]
            for name, column in batch.items()
            if name != "prompt" and column.dtype.kind in "biuf"
        }
        for name, column in columns.items():  # any flags on tokens may serve as a term's mask
            if name == "mask" or (column.dtype == bool and column.ndim == 4):
                columns[name] = column.astype(bool) & (self.rows >= 0)[..., None]
        columns["group"] = np.unique(columns["group"], return_inverse=True)[1].reshape(rows.shape)
        columns["prompt"] = batch.prompt[:, -bucket(batch.prompt_length.max()) :][rows[..., :1]]
        return columns

    def scatter(self, values: Any, batch: Batch) -> np.ndarray:
        """`[sequence, token]` from each micro-batch's `[prompt, completion, token]` values."""
        column = np.zeros(batch.mask.shape, np.float32)
        for rows, own in zip(self.rows[: self.count], values, strict=False):
            column[rows[rows >= 0], : own.shape[-1]] = own[rows >= 0]
        return np.where(np.arange(column.shape[1]) < batch.length[:, None], column, np.float32(0))


def _even_share(total: int, limit: int | None) -> int:
    """The size of the fewest equal pieces of `total` that are no larger than `limit`."""
    return -(-total // -(-total // (limit or total)))
