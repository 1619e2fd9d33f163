"""One task after another, for continual learning."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import wrappers
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Spaces
from jaxrl.envs.vector import strong
from jaxrl.errors import UserError
from jaxrl.run.parts import Count


def sequence(*, tasks: Sequence[wrappers.Inner], steps_each: Count) -> Environment:
    """Trains on each task for `steps_each` steps, round and round, and evaluates on all of them.

    An episode finishes in the task that it began in. The agent is not told which that is.
    """
    envs = [wrappers.opened(task, "A sequence") for task in tasks]
    if not envs:
        raise UserError("A sequence needs one or more tasks.")
    spaces = [Spaces(env.observation_space, env.action_space) for env in envs]
    for index, own in enumerate(spaces):
        spaces[0].require(own, "task 0", f"Task {index}")

    def started(index: int, key: jax.Array) -> tuple[Any, jax.Array]:
        state, observation = envs[index].reset(key, envs[index].params)
        return strong(state), jnp.asarray(observation, envs[0].observation_space.dtype)

    def reset(key: jax.Array, task: jax.Array) -> tuple[Any, jax.Array]:
        states, observations = zip(
            *(started(index, key) for index in range(len(envs))), strict=True
        )
        return (jnp.asarray(task), jnp.zeros((), int), states), jnp.stack(observations)[task]

    def step_in(index: int, key: jax.Array, state: Any, action: jax.Array) -> Step:
        env, (task, age, states) = envs[index], state
        moved = env.step(key, states[index], action, env.params)
        return Step(
            (task, age + 1, (*states[:index], strong(moved.state), *states[index + 1 :])),
            jnp.asarray(moved.observation, envs[0].observation_space.dtype),
            jnp.asarray(moved.reward, jnp.float32),
            jnp.asarray(moved.terminated, bool),
            jnp.asarray(moved.truncated, bool) | (age + 1 >= env.max_steps),
        )

    def render(state: Any, task: Any) -> np.ndarray:
        env = envs[index := int(state[0])]
        assert env.render
        return env.render(state[2][index], env.params)

    branches = [functools.partial(step_in, index) for index in range(len(envs))]
    return Environment(
        observation_space=envs[0].observation_space,
        action_space=envs[0].action_space,
        reset=reset,
        step=lambda key, state, action, task: jax.lax.switch(
            state[0], branches, key, state, action
        ),
        max_steps=max(env.max_steps for env in envs),
        params=np.int32(0),
        render=render if all(env.render for env in envs) else None,
        schedule=lambda task, step: jnp.asarray(step // steps_each % len(envs), jnp.int32),
        variants={f"task_{index}": np.int32(index) for index in range(len(envs))},
    )
