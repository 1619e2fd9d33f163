"""`token_stats` as two TPU kernels. A block of logits lives and dies in VMEM.

Blocks are `[word, token]`: with tokens along the lanes, summing over words needs no shuffle, and
what is kept for each token is one dense row.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxrl.kernels.implementations import for_tpu
from jaxrl.kernels.softmax import Slopes, Sums

_LANES = 128
_USABLE = 0.9  # of VMEM
_LIVE_BLOCKS = 11  # float32 `[block, width]` arrays' worth, in the backward kernel


@dataclasses.dataclass(frozen=True)
class Blocks:
    """The sizes that the kernels work in.

    Attributes:
      size: the words, and the tokens, of a block.
      span: the tokens whose gradient VMEM can hold through a whole pass over the vocabulary.
      strip: words that the forward kernel takes at once, so that one strip's exponentials overlap
        the next one's matmul.
      cores: that share a chip's memory, and split its work.
    """

    size: int
    span: int
    strip: int = 256
    cores: int = 1
    vmem: int | None = None

    @classmethod
    def fitting(cls, width: int, dtype: Any) -> "Blocks | None":
        """The largest that this chip holds, or None if the model is too wide for it."""
        if not for_tpu():
            return cls(512, 8192)
        chip = pltpu.get_tpu_info()
        vmem = int(_USABLE * chip.vmem_capacity_bytes)
        rows = vmem // (4 * max(width, 1024))
        live = _LIVE_BLOCKS * jnp.dtype(dtype).itemsize // 2
        for size in (512, 256, 128):
            if (span := (rows - live * size) // size * size) >= 2 * size:
                return cls(size, span, cores=chip.num_cores, vmem=vmem)
        return None

    def sums(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, scale: jax.Array
    ) -> Sums:
        (count, width), (tokens, words) = hidden.shape, self._sizes(hidden, head)
        hidden, targets, scale = _padded((hidden, targets, scale), tokens)
        row = pl.BlockSpec((1, tokens), lambda i, j: (0, i))
        sums = pl.pallas_call(
            functools.partial(_sum_block, vocab=len(head), strip=min(self.strip, words)),
            grid=(len(hidden) // tokens, pl.cdiv(len(head), words)),
            in_specs=[
                pl.BlockSpec((tokens, width), lambda i, j: (i, 0)),
                pl.BlockSpec((words, width), lambda i, j: (j, 0)),
                row,
                row,
            ],
            out_specs=[row] * len(Sums._fields),
            out_shape=[jax.ShapeDtypeStruct((1, len(hidden)), jnp.float32)] * len(Sums._fields),
            **self._options("token_stats_forward", "parallel", "arbitrary"),
        )(hidden, head, targets[None], scale[None])
        return Sums(*(column[0, :count] for column in sums))

    def gradients(
        self, hidden: jax.Array, head: jax.Array, targets: jax.Array, slopes: Slopes
    ) -> tuple[jax.Array, jax.Array]:
        count, (tokens, words) = len(hidden), self._sizes(hidden, head)
        spans = pl.cdiv(count, self.span)
        span = pl.cdiv(count, spans * tokens) * tokens
        columns = _padded((hidden, targets, slopes), spans * span)
        if spans == 1:
            d_head, d_hidden = self._one_span(head, None, columns)
            return d_hidden[:count], d_head
        columns = jax.tree.map(lambda x: x.reshape(spans, span, *x.shape[1:]), columns)
        one = functools.partial(self._one_span, head)
        d_head, d_hidden = jax.lax.scan(one, _padded(jnp.zeros(head.shape), words), columns)
        return jax.lax.collapse(d_hidden, 0, 2)[:count], d_head[: len(head)].astype(head.dtype)

    def _one_span(
        self, head: jax.Array, so_far: jax.Array | None, columns: Any
    ) -> tuple[jax.Array, jax.Array]:
        """Both gradients add up in VMEM: the head's a block at a time, the span's all at once."""
        hidden, targets, slopes = columns
        (span, width), (tokens, words) = hidden.shape, self._sizes(hidden, head)
        blocks = pl.cdiv(len(head), words)
        cores = min(self.cores, blocks)
        each = pl.cdiv(blocks, cores)  # each core takes its own words
        of_head = pl.BlockSpec(
            (words, width), lambda c, j, i: (jnp.minimum(c * each + j, blocks - 1), 0)
        )
        earlier, like = ([], head) if so_far is None else ([so_far], so_far)
        d_head, d_hidden = pl.pallas_call(
            functools.partial(_differentiate_block, vocab=len(head)),
            grid=(cores, each, span // tokens),
            in_specs=[
                pl.BlockSpec((tokens, width), lambda c, j, i: (i, 0)),
                of_head,
                pl.BlockSpec((1, tokens), lambda c, j, i: (0, i)),
                pl.BlockSpec((len(slopes), tokens), lambda c, j, i: (0, i)),
                [of_head] * len(earlier),
            ],
            out_specs=[
                of_head,
                # It stays on its first block, and so is not written out, until the last words.
                pl.BlockSpec((None, tokens, width), lambda c, j, i: (c, i * (j // (each - 1)), 0))
                if each > 1
                else pl.BlockSpec((None, tokens, width), lambda c, j, i: (c, i, 0)),
            ],
            out_shape=[
                jax.ShapeDtypeStruct(like.shape, like.dtype),
                jax.ShapeDtypeStruct((cores, span, width), "float32" if cores > 1 else head.dtype),
            ],
            scratch_shapes=[
                pltpu.VMEM((words, width), jnp.float32),
                pltpu.VMEM((span // tokens, tokens, width), jnp.float32),
            ],
            input_output_aliases={4: 0} if earlier else {},
            **self._options("token_stats_backward", "parallel", "arbitrary", "arbitrary"),
        )(hidden, head, targets[None], jnp.stack(slopes), earlier)
        return d_head, d_hidden.sum(axis=0) if cores > 1 else d_hidden[0]

    def _sizes(self, *arrays: jax.Array) -> tuple[int, ...]:
        """The block's length along each array: the least that holds a short one."""
        return tuple(min(self.size, max(_LANES, pl.next_power_of_2(len(x)))) for x in arrays)

    def _options(self, name: str, *semantics: Any) -> dict[str, Any]:
        params = pltpu.CompilerParams(dimension_semantics=semantics, vmem_limit_bytes=self.vmem)
        return {"name": name, "compiler_params": params, "interpret": not for_tpu()}


def _sum_block(
    hidden: Any, head: Any, targets: Any, scale: Any, *kept: Any, vocab: int, strip: int
) -> None:
    block, (words, _) = pl.program_id(1), head.shape

    def keep(sums: Sums) -> None:
        for ref, value in zip(kept, sums, strict=True):
            ref[...] = value

    pl.when(block == 0)(lambda: keep(Sums.empty(scale.shape)))
    sums = Sums(*(ref[...] for ref in kept))
    for start in range(0, words, strip):
        z = _dot("vw,tw->vt", head[start : start + strip], hidden[...]) * scale[...]
        ids = _ids(block * words + start, z.shape)
        sums = sums.add(z, ids < vocab, ids == targets[...], axis=0)
    keep(sums)


def _differentiate_block(
    hidden: Any,
    head: Any,
    targets: Any,
    slopes: Any,
    earlier: list[Any],
    d_head: Any,
    d_hidden: Any,
    head_sum: Any,
    hidden_sum: Any,
    *,
    vocab: int,
) -> None:
    core, j, i = (pl.program_id(axis) for axis in range(3))
    start = (core * pl.num_programs(1) + j) * head.shape[0]

    @pl.when(j == 0)
    def _() -> None:
        hidden_sum[i] = jnp.zeros(hidden.shape, jnp.float32)

    @pl.when(start < vocab)  # the last core may have a turn to spare
    def _() -> None:
        @pl.when(i == 0)
        def _() -> None:
            head_sum[...] = earlier[0][...] if earlier else jnp.zeros(head.shape, jnp.float32)

        # Rows past the vocabulary hold anything, and 0 times NaN would spoil a sum.
        words = jnp.where(_ids(start, head.shape) < vocab, head[...], 0)
        raw = _dot("vw,tw->vt", words, hidden[...])
        ids, own = _ids(start, raw.shape), Slopes(*(slopes[n : n + 1] for n in range(len(slopes))))
        d_raw = jnp.where(ids < vocab, own.at(raw, ids == targets[...]), 0).astype(words.dtype)
        head_sum[...] += _dot("vt,tw->vw", d_raw, hidden[...])
        hidden_sum[i] += _dot("vt,vw->tw", d_raw, words)

    @pl.when(i == pl.num_programs(2) - 1)
    def _() -> None:
        d_head[...] = head_sum[...].astype(d_head.dtype)

    @pl.when(j == pl.num_programs(1) - 1)
    def _() -> None:
        d_hidden[...] = hidden_sum[i].astype(d_hidden.dtype)


def _dot(axes: str, left: jax.Array, right: jax.Array) -> jax.Array:
    precision = "highest" if left.dtype == jnp.float32 else "default"
    return jnp.einsum(axes, left, right, precision=precision, preferred_element_type=jnp.float32)


def _ids(start: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return start + jax.lax.broadcasted_iota(jnp.int32, shape, 0)


def _padded(columns: Any, multiple: int) -> Any:
    def pad(x: jax.Array) -> jax.Array:
        return jnp.pad(x, [(0, -len(x) % multiple)] + [(0, 0)] * (x.ndim - 1))

    return jax.tree.map(pad, columns)
