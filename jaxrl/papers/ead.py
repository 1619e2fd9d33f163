"""EAD, from Let it Calm, arXiv 2510.05251: sample hot at first, and cooler with each token."""

import chex
import jax
import jax.numpy as jnp

from jaxrl.run.parts import Natural, NonNegative, Positive

__all__ = ["annealed"]


def annealed(
    logits: jax.Array,
    position: jax.Array,
    step: jax.Array,
    *,
    hottest: Positive = 1.2,
    coolest: Positive = 0.1,
    span: Positive = 500.0,
    growth: NonNegative = 100.0,
    longest: Positive = 800_000.0,
    plain_tokens: Natural = 10,
) -> jax.Array:
    """A logit transform, to the temperature `1 + hottest - exp(position / span)`, or `coolest`.

    `span` is in tokens, and gains `growth` a step up to `longest`. The defaults suit replies of
    thousands of tokens: for shorter ones scale them down, or nothing cools.
    """
    chex.assert_rank([logits, position], [2, 1])
    span_now = jnp.minimum(span + growth * step, longest)
    temperature = jnp.maximum(1 + hottest - jnp.exp(position / span_now), coolest)
    return logits / jnp.where(position < plain_tokens, 1, temperature)[:, None]
