"""Optimisers that Optax lacks."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.run.parts import Fraction, Natural, Positive

__all__ = ["laprop"]


def laprop(
    learning_rate: float = 4e-5,
    *,
    warmup: Natural = 1000,
    clip: Positive = 0.3,
    momentum: Fraction = 0.9,
    decay: Fraction = 0.999,
    eps: Positive = 1e-20,
) -> optax.GradientTransformation:
    """DreamerV3's: RMS scaling and then momentum, at a rate that rises over `warmup` updates.

    Each array's gradient is first limited to `clip` times that array's norm.
    """

    def limit(gradient: jax.Array, weight: Any) -> jax.Array:
        most = clip * jnp.maximum(optax.tree.norm(weight), 1e-3)
        return gradient * (most / jnp.maximum(optax.tree.norm(gradient), most))

    return optax.chain(
        optax.stateless_with_tree_map(limit),
        optax.scale_by_rms(decay, eps, eps_in_sqrt=False, bias_correction=True),
        optax.ema(momentum),
        optax.scale_by_schedule(lambda count: jnp.minimum((count + 1) / (warmup + 1), 1)),
        optax.scale_by_learning_rate(learning_rate),
    )
