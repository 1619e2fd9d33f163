"""A bandit that comes back, so that what one pull shows is of use in the next."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.run.parts import Count, Fraction


def bandits(*, arms: Count = 3, pulls: Count = 30, redraw: Fraction = 0.0) -> Environment:
    """Each arm pays 1 with its own uniform chance. An episode is `pulls` pulls of one bandit.

    After each pull the bandit is replaced with the chance `redraw`. The agent sees which arm it
    last pulled, what that paid, and the share of the pulls that are gone.
    """

    def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        return (jax.random.uniform(key, (arms,)), jnp.zeros((), int)), jnp.zeros(arms + 2)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        keys, chances, gone = jax.random.split(key, 3), state[0], state[1] + 1
        paid = jax.random.bernoulli(keys[0], chances[action])
        other = jax.random.uniform(keys[1], (arms,))
        chances = jnp.where(jax.random.uniform(keys[2]) < params["redraw"], other, chances)
        seen = jnp.append(jax.nn.one_hot(action, arms), jnp.array([paid, gone / pulls]))
        return Step((chances, gone), seen, paid, gone == pulls)

    return Environment(
        observation_space=Box(0, 1, (arms + 2,)),
        action_space=Discrete(arms),
        reset=reset,
        step=step,
        max_steps=pulls,
        params={"redraw": redraw},
    )
