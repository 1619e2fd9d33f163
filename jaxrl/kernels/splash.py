"""JAX's splash attention for TPUs, on rows of one prompt and its completions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from jaxrl import sharding
from jaxrl.kernels.implementations import for_tpu

_BLOCKS = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")


@dataclasses.dataclass(frozen=True)
class _SharedPrompt(splash.Mask):
    """Causal, except that no completion sees another. Blocks that it hides are never computed."""

    size: int
    prompt: int
    completion: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def __getitem__(self, blocks: tuple[slice, slice]) -> np.ndarray:
        queries, keys = (np.arange(*block.indices(self.size))[:, None] for block in blocks)
        own = queries - (queries - self.prompt) % self.completion
        return (queries >= keys.T) & ((self.prompt > keys.T) | (own <= keys.T))


def attend(
    q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array, completions: int
) -> jax.Array:
    """`[row, token, head, dim]` each, with the real tokens of the prompts `visible`."""
    (rows, tokens, _, dim), prompt = q.shape, visible.shape[1]
    block = next(b for b in (512, 256, 128) if -tokens % b <= tokens // 8 or b == 128)
    size = tokens + -tokens % block
    mask: splash.Mask = splash.CausalMask((size, size))
    if completions > 1 and tokens > prompt:
        mask = _SharedPrompt(size, prompt, (tokens - prompt) // completions)

    sizes: dict[str, Any] = {f"block_{name}": block for name in _BLOCKS}

    def local(q: jax.Array, k: jax.Array, v: jax.Array, real: jax.Array) -> Any:
        kernel = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([mask] * q.shape[2]),
            block_sizes=splash.BlockSizes(**sizes),
            interpret=not for_tpu(),
        )
        padding = (0, 0), (0, 0), (0, size - tokens), (0, 0)
        heads = (jnp.pad(x.swapaxes(1, 2), padding) for x in (q, k, v))
        mixed = jax.vmap(kernel)(*heads, splash.SegmentIds(real, real))
        return jnp.swapaxes(mixed, 1, 2)[:, :tokens]

    mesh = sharding.mesh_of(q)
    layout = sharding.spec(mesh, k.shape, sharding.BATCH, sharding.WHOLE, sharding.MODEL)
    real = jnp.concatenate([visible, jnp.ones((rows, size - prompt), bool)], 1).astype(jnp.int32)
    scaled = (q.astype(jnp.float32) * dim**-0.5).astype(q.dtype)
    layouts = layout, layout, layout, jax.P(*layout[:1])
    return sharding.per_device(local, mesh, layouts, layout)(scaled, k, v, real)
