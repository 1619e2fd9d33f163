"""`token_stats` in plain XLA: a loop over chunks of the vocabulary."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.kernels.implementations import for_cpu
from jaxrl.kernels.softmax import Slopes, Sums

# On a CPU a chunk's logits should stay in its cache. A GPU wants few, large matmuls.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 2**20, 2**25
_THINNEST = 1024


def logits(hidden: jax.Array, head: jax.Array) -> jax.Array:
    """`[..., width]` times `[vocab, width]`, in float32 whatever the inputs."""
    return jnp.einsum("...w,vw->...v", hidden, head, preferred_element_type=jnp.float32)


class _Chunk(NamedTuple):
    start: jax.Array
    rows: jax.Array  # [size, width] of the head
    fresh: jax.Array  # [size]; the last chunk overlaps the one before, so the head is never padded
    hit: jax.Array  # [tokens, size], true at each token's target


@dataclasses.dataclass(frozen=True)
class Chunks:
    """Visits `size` words at a time, or as many as suit the number of tokens."""

    size: int | None = None

    def sums(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
    ) -> Sums:
        def visit(chunk: _Chunk, sums: Sums) -> Sums:
            return sums.add(logits(hidden, chunk.rows) * scale[:, None], chunk.fresh, chunk.hit, 1)

        sums = self._loop(visit, head, targets, Sums.empty((len(hidden), 1)))
        return Sums(*(column[:, 0] for column in sums))

    def gradients(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, slopes: Slopes
    ) -> tuple[jax.Array, jax.Array]:
        slopes = Slopes(*(column[:, None] for column in slopes))

        def visit(chunk: _Chunk, so_far: tuple[jax.Array, jax.Array]) -> Any:
            d_hidden, d_head = so_far
            d_raw = slopes.at(logits(hidden, chunk.rows), chunk.hit)
            d_raw = jnp.where(chunk.fresh, d_raw, 0).astype(hidden.dtype)
            d_hidden += jnp.dot(d_raw, chunk.rows, preferred_element_type=jnp.float32)
            d_rows = jnp.dot(d_raw.T, hidden, preferred_element_type=jnp.float32).astype(head.dtype)
            d_rows += jax.lax.dynamic_slice_in_dim(d_head, chunk.start, len(d_rows))
            return d_hidden, jax.lax.dynamic_update_slice_in_dim(d_head, d_rows, chunk.start, 0)

        return self._loop(visit, head, targets, (jnp.zeros(hidden.shape), jnp.zeros_like(head)))

    def _loop(
        self, visit: Callable[[_Chunk, Any], Any], head: jax.Array, targets: jax.Array, carry: Any
    ) -> Any:
        room = _CPU_LOGITS if for_cpu() else _ACCELERATOR_LOGITS
        size = min(len(head), self.size or max(_THINNEST, room // len(targets) // 128 * 128))

        def one(index: jax.Array, carry: Any) -> Any:
            start = jnp.minimum(index * size, len(head) - size)
            ids = start + jnp.arange(size)
            fresh = ids >= index * size
            rows = jax.lax.dynamic_slice_in_dim(head, start, size)
            return visit(_Chunk(start, rows, fresh, fresh & (ids == targets[:, None])), carry)

        return jax.lax.fori_loop(0, -(-len(head) // size), one, carry)
