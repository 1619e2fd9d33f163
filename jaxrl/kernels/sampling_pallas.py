"""`sample` as a TPU kernel, which reads each row once and makes all its passes in VMEM.

Its noise is an input, so it draws what the XLA path draws, on any chip and when interpreted.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxrl.kernels import cutoffs
from jaxrl.kernels.cutoffs import whole
from jaxrl.kernels.implementations import for_tpu


def in_blocks(
    limits: cutoffs.Limits, greedy: jax.Array, z: jax.Array, outer: jax.Array, inner: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`[row]` tokens and log-probabilities, from `[row, block, word]` and noise for each axis."""

    def one_row(*shape: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, *shape), lambda row, _: (row, 0, 0))

    rows, blocks, words = z.shape
    token, logprob = pl.pallas_call(
        functools.partial(_draw_row, limits),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(rows,),
            in_specs=[one_row(blocks, words), one_row(1, blocks), one_row(1, words)],
            out_specs=[one_row(1, 1)] * 2,
        ),
        out_shape=[jax.ShapeDtypeStruct((rows, 1, 1), kind) for kind in (jnp.int32, jnp.float32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel",)),
        interpret=not for_tpu(),
        name="sample",
    )(greedy.astype(jnp.int32), z, outer[:, None], inner[:, None])
    return token[:, 0, 0], logprob[:, 0, 0]


def _draw_row(
    limits: cutoffs.Limits, flags: Any, row: Any, outer: Any, inner: Any, token: Any, logprob: Any
) -> None:
    greedy = flags[pl.program_id(0)] != 0
    z = cutoffs.restrict(row[...], limits, cutoffs.by_bits)
    tops = z.max(axis=1, keepdims=True)
    z -= whole(jnp.max, tops)
    masses = jnp.exp(z).sum(axis=1, keepdims=True)
    block = _first_best(jnp.where(greedy, tops, jnp.log(masses) + outer[...].T), axis=0)
    within = jnp.where(_index(z, 0) == block, z, -jnp.inf).max(axis=0, keepdims=True)
    offset = _first_best(within + jnp.where(greedy, 0, inner[...]), axis=1)
    picked = whole(jnp.max, jnp.where(_index(within, 1) == offset, within, -jnp.inf))
    token[...] = (block * z.shape[1] + offset).astype(jnp.int32)
    logprob[...] = picked - jnp.log(whole(jnp.sum, masses))


def _first_best(x: jax.Array, axis: int) -> jax.Array:
    return whole(jnp.min, jnp.where(x == whole(jnp.max, x), _index(x, axis), x.shape[axis] - 1))


def _index(x: jax.Array, axis: int) -> jax.Array:
    """As floats, which every TPU can reduce."""
    return jax.lax.broadcasted_iota(jnp.int32, x.shape, axis).astype(jnp.float32)
