"""Returns along the time axis."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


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


def generalised_advantages(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    *,
    discount: ArrayLike,
    trace_decay: ArrayLike,
) -> jax.Array:
    """GAE for `[sequence, time]` arrays. `next_value` is of what each action really led to."""
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    error = reward + discount * jnp.where(terminated, 0, next_value) - value
    return reward_to_go(error, jnp.where(terminated | truncated, 0.0, discount * trace_decay))


def lambda_returns(
    reward: jax.Array, next_value: jax.Array, discount: jax.Array, trace_decay: ArrayLike
) -> jax.Array:
    """`G[t] = reward + discount * ((1 - decay) * next_value + decay * G[t + 1])`.

    Arrays are `[sequence, time]`. The last step rests on its `next_value` alone.
    """
    chex.assert_equal_shape([reward, next_value, discount])
    decay = jnp.broadcast_to(trace_decay, reward.shape).at[:, -1].set(0)
    return reward_to_go(reward + discount * (1 - decay) * next_value, discount * decay)


def n_step(
    reward: jax.Array, terminated: jax.Array, mask: jax.Array, *, discount: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Sums `[sequence, time]` rewards over `mask`, an unbroken start of each sequence.

    Returns `[sequence]` arrays: the discounted sum, the factor for the value of what the last step
    led to, and that step's index.
    """
    chex.assert_rank(reward, 2)
    chex.assert_equal_shape([reward, terminated, mask])
    total = jnp.where(mask, reward * discount ** jnp.arange(reward.shape[1]), 0).sum(axis=1)
    count = mask.sum(axis=1)
    return total, jnp.where((terminated & mask).any(axis=1), 0, discount**count), count - 1
