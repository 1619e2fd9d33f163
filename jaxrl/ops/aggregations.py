"""Ways to average a per-token quantity, each given as the share that every token gets.

Each takes `mask` `[sequence, token]` and `group` `[sequence]` (ids below the number of sequences)
and returns `[sequence, token]` shares, zero outside the mask. A sequence or group with no unmasked
token is not counted, so padding changes nothing.
"""

import chex
import jax
import jax.numpy as jnp

__all__ = ["constant", "prompt_mean", "sequence_mean", "sequence_sum", "token_mean"]


def token_mean(mask: jax.Array, group: jax.Array) -> jax.Array:
    """Every token counts alike."""
    return mask / jnp.maximum(_lengths(mask, group).sum(), 1)


def sequence_mean(mask: jax.Array, group: jax.Array) -> jax.Array:
    """Every sequence counts alike, and its tokens share that."""
    return sequence_sum(mask, group) / jnp.maximum(_lengths(mask, group), 1)[:, None]


def prompt_mean(mask: jax.Array, group: jax.Array) -> jax.Array:
    """Every group counts alike, and its tokens share that."""
    tokens = jax.ops.segment_sum(_lengths(mask, group), group, len(group))
    return mask / jnp.maximum(tokens[group] * (tokens > 0).sum(), 1)[:, None]


def sequence_sum(mask: jax.Array, group: jax.Array) -> jax.Array:
    """Sums over tokens and averages over sequences: the unbiased policy gradient."""
    return mask / jnp.maximum((_lengths(mask, group) > 0).sum(), 1)


def constant(mask: jax.Array, group: jax.Array, *, budget: int) -> jax.Array:
    """`sequence_sum` over a fixed token budget: in a config, `max_new_tokens` unless set."""
    return sequence_sum(mask, group) / budget


def _lengths(mask: jax.Array, group: jax.Array) -> jax.Array:
    chex.assert_rank([mask, group], [2, 1])
    chex.assert_equal_shape_prefix([mask, group], 1)
    return mask.sum(axis=1, dtype=jnp.float32)
