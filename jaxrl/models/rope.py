"""Rotary position embeddings."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class Llama3Scaling:
    """Slows the rotations too slow to finish within the original context, and keeps fast ones."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def __call__(self, frequencies: np.ndarray) -> np.ndarray:
        turns = self.original_max_position_embeddings * frequencies / (2 * np.pi)
        span = self.high_freq_factor - self.low_freq_factor
        kept = np.clip((turns - self.low_freq_factor) / max(span, 1e-9), 0, 1)
        return frequencies * (kept + (1 - kept) / self.factor)


def rotation(
    positions: jax.Array, dim: int, theta: float, scaling: Llama3Scaling | None
) -> tuple[jax.Array, jax.Array]:
    """Cosines and sines, `[row, token, 1, dim / 2]`, of `[row, token]` positions."""
    # In float32, as the checkpoints were trained: far positions magnify the last bit.
    frequencies = 1 / np.float32(theta) ** (np.arange(0, dim, 2, dtype=np.float32) / dim)
    frequencies = scaling(frequencies) if scaling else frequencies
    angles = positions[:, :, None, None].astype(jnp.float32) * frequencies.astype(np.float32)
    return jnp.cos(angles), jnp.sin(angles)


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    """Turns each pair `(i, i + dim / 2)` of `[row, token, head, dim]`."""
    first, second = jnp.split(x, 2, axis=-1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)
