"""An environment as two pure functions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl.envs.spaces import Box, Discrete


class Step(NamedTuple):
    """What one action led to. `terminated` means that no reward can follow, so values are 0."""

    state: Any
    observation: ArrayLike
    reward: ArrayLike
    terminated: ArrayLike
    truncated: ArrayLike = False  # for a cut of the environment's own, besides `max_steps`


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Environment:
    """One episode's dynamics. Batching, the time limit and resetting are done for it.

    Attributes:
      observation_space: of one observation.
      action_space: `step` gets only actions that lie in it.
      reset: `(key, params) -> (state, observation)`.
      step: `(key, state, action, params) -> Step`.
      max_steps: after which an episode is truncated.
      params: any pytree: the physics or the layouts.
      render: `(state, params) ->` a `[height, width, 3]` uint8 picture, in plain Python.
      schedule: `(params, step) -> params`, for an environment that changes as training goes on.
      examined: `(params) -> params`, which undoes for evaluation what only training should get.
      variants: named `params`, all of one shape. Evaluation scores each, and takes their mean.
      expert: `(key, state, params) -> (action, label)`, for `Imitation`. The label is a whole
        number that says what it is up to, and may always be 0.
      tasks: the space that `begin` takes a task from, for a curriculum to choose in.
      begin: `(key, task, params) -> (state, observation)`: `reset`, for a given task.
      metrics: `(state) ->` named numbers, which are averaged over training's steps and logged.
        A NaN is left out.
    """

    observation_space: Box
    action_space: Discrete | Box
    reset: Callable[[jax.Array, Any], tuple[Any, ArrayLike]]
    step: Callable[[jax.Array, Any, jax.Array, Any], Step]
    max_steps: int
    params: Any = None
    render: Callable[[Any, Any], np.ndarray] | None = None
    schedule: Callable[[Any, jax.Array], Any] | None = None
    examined: Callable[[Any], Any] | None = None
    variants: Mapping[str, Any] | None = None
    expert: Callable[[jax.Array, Any, Any], tuple[ArrayLike, ArrayLike]] | None = None
    tasks: Discrete | Box | None = None
    begin: Callable[[jax.Array, jax.Array, Any], tuple[Any, ArrayLike]] | None = None
    metrics: Callable[[Any], Mapping[str, ArrayLike]] = lambda state: {}


def scheduled(env: Environment, step: Any, *, examining: bool) -> Environment:
    """With the params that its schedule gives at this step of training."""
    if env.schedule is None:
        return env
    params = env.schedule(env.params, step)
    params = env.examined(params) if examining and env.examined else params
    return dataclasses.replace(env, params=params)
