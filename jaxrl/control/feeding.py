"""Brings a dataset to the compiled loop, a block of updates at a time.

The host draws the transitions, as a function of the seed and the update's number alone. If the data
is on the devices it sends their places, and otherwise the transitions, while the last block runs.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.data.archive import Archive, Columns, blank, build
from jaxrl.data.episodes import Episode
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Spaces
from jaxrl.run import memory
from jaxrl.run.lanes import Lanes

_BLOCK_BYTES, _LONGEST_BLOCK = 2**24, 250
_RESIDENT_SHARE = 0.25  # of a device's memory
_PASS_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class Feed:
    """For each stride of a run, `[updates, batch]` sequences of `window` steps."""

    dataset: Callable[[Spaces], Iterable[Episode]]
    spaces: Spaces
    lanes: Lanes
    updates: int
    batch: int
    window: int
    discount: float | None
    stream: bool | None

    @functools.cached_property
    def archive(self) -> Archive:
        return build(self.dataset(self.spaces), self.spaces, self.discount)

    @functools.cached_property
    def resident(self) -> Columns | None:
        """A copy on each device, unless it is streamed."""
        columns, mesh = self.archive.columns, self.lanes.sharding.mesh
        size = sum(array.nbytes for array in jax.tree.leaves(columns))
        too_large = size > _RESIDENT_SHARE * memory.of_device(mesh)
        if too_large if self.stream is None else self.stream:
            return None
        memory.require(size, "config.dataset", "set config.stream=true", mesh)
        everywhere = jax.NamedSharding(mesh, jax.P())
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, everywhere, x.__getitem__), columns
        )

    def blocks(self, streams: Sequence[Any], first: int, count: int) -> Iterator[tuple[int, Any]]:
        """From stride `first` on: how many strides each serves, and its `[lane, stride, ...]`."""
        length = self._length(streamed=self.resident is None)
        for start in range(first, first + count, length):
            each = {
                seed: self._block(streams[seed], start, length) for seed in self.lanes.local_seeds
            }
            spare = next(
                iter(each.values())
            )  # for other hosts' seeds, of which only shapes are read
            placed = self.lanes.place([each.get(seed, spare) for seed in range(len(streams))])
            yield min(length, first + count - start), placed

    def read(self, resident: Columns | None, fed: Any) -> Sequences:
        """Within the compiled loop, on one update's share of a block."""
        return fed if resident is None else resident.read(fed, self.window)

    def abstract_block(self) -> Sequences:
        """As when streaming, since a plan reads no data."""
        leading = self.lanes.width, self._length(streamed=True), self.updates, self.batch
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (*leading, *x.shape[1:]), x.dtype, sharding=self.lanes.sharding
            ),
            self._one,
        )

    def passes(self) -> Iterator[Transition]:
        """All the transitions in order, as `[time, 1]` rollouts."""
        total, length = len(self.archive.columns.reward), max(_PASS_BYTES // self._bytes, 1)
        for start in range(0, total, length):
            yield self.archive.columns.read(np.arange(start, min(start + length, total)), 1).steps

    def _block(self, stream: Sequence[int], start: int, length: int) -> Any:
        draws = self.updates * self.batch
        counts = -(-draws // 4)  # each count of the generator gives four numbers
        bits = np.random.Philox(key=np.array(stream[-2:], np.uint64), counter=start * counts)
        uniform = np.random.Generator(bits).random((length, 4 * counts))[:, :draws]
        places = self.archive.draw(uniform).reshape(1, length, self.updates, self.batch)
        return places if self.resident else self.archive.columns.read(places, self.window)

    def _length(self, *, streamed: bool) -> int:
        stride = self.updates * self.batch * (self._bytes if streamed else 4)
        return min(max(_BLOCK_BYTES // stride, 1), _LONGEST_BLOCK)

    @functools.cached_property
    def _one(self) -> Sequences:
        return blank(self.spaces, self.discount).read(np.zeros(1, np.int32), self.window)

    @property
    def _bytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves(self._one))
