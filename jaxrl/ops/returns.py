"""Returns along the time axis."""

import chex
import jax
import jax.numpy as jnp


@jax.jit
def reward_to_go(reward: jax.Array, discount: jax.Array) -> jax.Array:
    """`G[t] = reward[t] + discount[t] * G[t + 1]`, for `[sequence, time]` arrays."""
    chex.assert_rank(reward, 2)
    chex.assert_equal_shape([reward, discount])

    def earlier(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = now[0] + now[1] * later
        return total, total

    end = jnp.zeros_like(reward[:, 0])
    return jax.lax.scan(earlier, end, (reward.T, discount.T), reverse=True)[1].T
