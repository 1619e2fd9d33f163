"""DreamerV3's networks, all with RMSNorm and SiLU. Each takes any leading axes."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.ops.symlog import symlog

_DEPTHS, _KERNEL = (2, 3, 4, 4), (5, 5)
_SMALLEST = 4  # pixels a side, after pooling
_NARROW = 32  # columns


def activate(x: jax.Array) -> jax.Array:
    """Within a module, whose norm it makes."""
    return nn.silu(nn.RMSNorm(epsilon=1e-4)(x))


def halvings(shape: tuple[int, ...]) -> int:
    """How often an observation is pooled. Anything but a large enough image counts as a vector."""
    is_image = len(shape) == 3 and min(shape[:2]) >= _SMALLEST
    return min(int(math.log2(min(shape[:2]) / _SMALLEST)), len(_DEPTHS)) if is_image else 0


def conv(depth: int) -> nn.Conv:
    """Within a loop, XLA's gradient of a convolution on a CPU is far slower than `_banded`'s."""

    def convolve(x: jax.Array, kernel: jax.Array, *settings: Any, **options: Any) -> jax.Array:
        def usual(x: jax.Array, kernel: jax.Array) -> jax.Array:
            return jax.lax.conv_general_dilated(x, kernel, *settings, **options)

        on_cpu = _banded if x.shape[2] <= _NARROW else usual
        return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=usual)

    return nn.Conv(depth, _KERNEL, conv_general_dilated=convolve)


def _banded(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A padded convolution of `[batch, row, column, channel]`, as one matmul of whole rows."""
    (batch, rows, columns, _), size = x.shape, len(kernel)
    padded = jnp.pad(x.reshape(batch, rows, -1), [(0, 0), (size // 2, size // 2), (0, 0)])
    nearby = jnp.concatenate([padded[:, top : top + rows] for top in range(size)], axis=-1)
    shifts = jnp.stack([jnp.eye(columns, k=size // 2 - left) for left in range(size)])
    band = jnp.einsum("jvw,ijco->ivcwo", shifts, kernel).reshape(nearby.shape[-1], -1)
    return (nearby @ band).reshape(batch, rows, columns, -1)


class MLP(nn.Module):
    """`scale` multiplies the starting weights of the last layer, if there are `outputs`."""

    layers: int
    width: int
    outputs: int | None = None
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(self.layers):
            x = activate(nn.Dense(self.width)(x))
        start = nn.initializers.variance_scaling(self.scale**2, "fan_in", "truncated_normal")
        return x if self.outputs is None else nn.Dense(self.outputs, kernel_init=start)(x)


class Blocks(nn.Module):
    """A linear layer for each block of `[..., block, feature]`."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        blocks, inputs = x.shape[-2:]
        start = nn.initializers.variance_scaling(1, "fan_in", "truncated_normal")
        kernel = self.param("kernel", start, (blocks, inputs, self.width))
        bias = self.param("bias", nn.initializers.zeros, (blocks, self.width))
        return jnp.einsum("...bi,bio->...bo", x, kernel) + bias


class BlockGRU(nn.Module):
    """Its blocks hear each other only through a layer of `width`."""

    blocks: int
    width: int

    @nn.compact
    def __call__(self, memory: jax.Array, code: jax.Array, action: jax.Array) -> jax.Array:
        def split(x: jax.Array) -> jax.Array:
            return x.reshape(*x.shape[:-1], self.blocks, -1)

        own = split(memory)
        heard = jnp.concatenate([MLP(1, self.width)(x) for x in (memory, code, action)], axis=-1)
        # Every block takes all of `heard`, which makes that share of their layers one dense matmul.
        start = nn.initializers.variance_scaling(1 / self.blocks, "fan_in", "truncated_normal")
        shared = nn.Dense(memory.shape[-1], use_bias=False, kernel_init=start)(heard)
        hidden = activate(Blocks(own.shape[-1])(own).reshape(memory.shape) + shared)
        reset, candidate, gate = jnp.split(Blocks(3 * own.shape[-1])(split(hidden)), 3, axis=-1)
        change = nn.sigmoid(gate - 1) * (jnp.tanh(nn.sigmoid(reset) * candidate) - own)
        return memory + change.reshape(memory.shape)


class Encoder(nn.Module):
    """Images must run from 0 to 1."""

    shape: tuple[int, ...]
    layers: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        leading = x.shape[: x.ndim - len(self.shape)]
        if not (count := halvings(self.shape)):
            return MLP(self.layers, self.width)(symlog(x.reshape(*leading, -1)))
        margins = [(0, -side % 2**count) for side in self.shape[:2]]
        x = jnp.pad(x.reshape(-1, *self.shape) - 0.5, [(0, 0), *margins, (0, 0)])
        for factor in _DEPTHS[:count]:
            batch, rows, columns, depth = (x := conv(factor * self.depth)(x)).shape
            x = activate(x.reshape(batch, rows // 2, 2, columns // 2, 2, depth).max(axis=(2, 4)))
        return x.reshape(*leading, -1)


class Decoder(nn.Module):
    """Gives an image's pixels, or the symlog of a vector."""

    shape: tuple[int, ...]
    layers: int
    width: int
    depth: int
    blocks: int

    @nn.compact
    def __call__(self, memory: jax.Array, code: jax.Array) -> jax.Array:
        leading = memory.shape[:-1]
        if not (count := halvings(self.shape)):
            whole = MLP(self.layers, self.width, math.prod(self.shape))
            return whole(jnp.concatenate([memory, code], axis=-1)).reshape(*leading, *self.shape)
        depths = [factor * self.depth for factor in _DEPTHS[:count]]
        grid: Any = [-(-side // 2**count) for side in self.shape[:2]]
        each = -(-depths[-1] // self.blocks)  # channels from each block of the memory
        x = Blocks(math.prod(grid) * each)(memory.reshape(math.prod(leading), self.blocks, -1))
        x = jnp.moveaxis(x.reshape(-1, self.blocks, *grid, each), 1, 3)
        x = x.reshape(*x.shape[:3], -1)
        x = activate(x + MLP(1, 2 * self.width, math.prod(x.shape[1:]))(code).reshape(x.shape))
        for depth in reversed(depths[:-1]):
            x = activate(conv(depth)(x.repeat(2, axis=1).repeat(2, axis=2)))
        x = nn.sigmoid(conv(self.shape[2])(x.repeat(2, axis=1).repeat(2, axis=2)))
        return x[:, : self.shape[0], : self.shape[1]].reshape(*leading, *self.shape)
