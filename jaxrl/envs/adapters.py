"""Environments from other projects, each an extra."""

import functools
import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import drawing
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.host import HostEnvironment
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.errors import UserError, import_extra, suggest
from jaxrl.run.parts import Count

logger = logging.getLogger(__name__)

_LONGEST = 100_000  # steps, for an environment with no time limit, whose evaluation must end


def gymnasium(
    name: str, *, options: Mapping[str, Any] | None = None, max_steps: Count | None = None
) -> HostEnvironment:
    """A Gymnasium id, made with `options`. Observations that are not arrays are flattened."""
    gym = import_extra("gymnasium", extra="gymnasium")

    def make(render_mode: str | None) -> Any:
        mode = {"render_mode": render_mode} if render_mode else {}
        try:
            with warnings.catch_warnings(action="ignore"):  # of newer versions, once for each copy
                return gym.make(name, max_episode_steps=max_steps, **mode, **(options or {}))
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise UserError(f"Gymnasium cannot make {name!r}: {error}") from error

    return from_gymnasium(make)


def from_gymnasium(make: Callable[[str | None], Any]) -> HostEnvironment:
    gym = import_extra("gymnasium", extra="gymnasium")
    spaces, wrappers = gym.spaces, gym.wrappers

    def in_order(space: Any) -> Any:
        """Dicts by their sorted keys, as stored episodes are joined."""
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, in_order(space[key])) for key in sorted(space.keys())])
        return spaces.Tuple(map(in_order, space)) if isinstance(space, spaces.Tuple) else space

    def adapted(render_mode: str | None) -> Any:
        env = make(render_mode)
        if not isinstance(env.observation_space, spaces.Box):
            space = in_order(env.observation_space)
            env = wrappers.TransformObservation(
                env, functools.partial(spaces.flatten, space), spaces.flatten_space(space)
            )
        return env if env.spec and env.spec.max_episode_steps else wrappers.TimeLimit(env, _LONGEST)

    with adapted(None) as env:
        seen, actions = env.observation_space, env.action_space
        if getattr(env, "_max_episode_steps", None) == _LONGEST:
            logger.warning(
                "This environment has no time limit, so evaluating a stuck policy takes %d steps "
                "an episode. For a Gymnasium id, set config.env.max_steps.",
                _LONGEST,
            )
    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(functools.cache(logger.warning))  # once, not for each copy
    if not isinstance(seen, spaces.Box):
        raise UserError(f"The observations {seen} have no fixed size, which agents need.")
    return HostEnvironment(
        observation_space=Box(seen.low, seen.high, dtype=seen.dtype),
        action_space=_actions(actions),
        make=adapted,
    )


def gymnax(name: str, *, options: Mapping[str, Any] | None = None) -> Environment:
    """A gymnax environment, such as `Breakout-MinAtar`, with `options` among its parameters."""
    package = import_extra("gymnax", extra="gymnax")
    if name not in package.registered_envs:
        raise UserError(f"gymnax has no {name!r}. {suggest(name, package.registered_envs)}")
    env, params = package.make(name)
    for option in set(options or ()) - set(vars(params)):
        raise UserError(
            f"gymnax's {name} has no option {option!r}. {suggest(option, vars(params))}"
        )
    params = params.replace(**(options or {}))
    shape = jax.eval_shape(env.reset_env, jax.random.key(0), params)[0].shape

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        observation, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return Step(state, observation, jnp.squeeze(reward), jnp.squeeze(terminated))

    def render(state: Any, params: Any) -> np.ndarray:
        return drawing.planes(np.asarray(env.observe(jax.random.key(0), state, None, params)))

    return Environment(
        observation_space=Box(-np.inf, np.inf, shape),
        action_space=_actions(env.action_space(params)),
        reset=lambda key, params: env.reset_env(key, params)[::-1],
        step=step,
        max_steps=int(params.max_steps_in_episode),
        params=params,
        render=render if name.endswith("-MinAtar") else None,
    )


def playground(
    name: str, *, options: Mapping[str, Any] | None = None, max_steps: Count | None = None
) -> Environment:
    """A MuJoCo Playground environment, with `options` overriding its config.

    Where it offers several observations, agents get the one named `state`.
    """
    registry = import_extra("mujoco_playground", extra="playground").registry
    if name not in registry.ALL_ENVS:
        raise UserError(f"MuJoCo Playground has no {name!r}. {suggest(name, registry.ALL_ENVS)}")
    try:
        # Unwrapped: its own wrappers restart from one cached state and drop the last observation.
        env = registry.load(name, config_overrides={"impl": "jax", **(options or {})})
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"MuJoCo Playground's {name} refuses its options: {error}") from error

    def observe(state: Any) -> jax.Array:
        return state.obs["state"] if isinstance(state.obs, Mapping) else state.obs

    def reset(key: jax.Array, params: None) -> tuple[Any, jax.Array]:
        state = env.reset(jax.random.key_data(key))
        return state, observe(state)

    def step(key: jax.Array, state: Any, action: jax.Array, params: None) -> Step:
        state = env.step(state, action)
        return Step(state, observe(state), state.reward, state.done > 0)

    def render(state: Any, params: None) -> np.ndarray:
        try:
            return env.render([state])[0]
        except Exception as error:  # each OpenGL back end has its own
            raise UserError(
                f"MuJoCo cannot draw: {error}. Without a screen, set MUJOCO_GL=egl or osmesa."
            ) from error

    return Environment(
        observation_space=Box(
            -np.inf, np.inf, jax.eval_shape(reset, jax.random.key(0), None)[1].shape
        ),
        action_space=Box(-1, 1, (env.action_size,)),
        reset=reset,
        step=step,
        max_steps=max_steps or env._config.episode_length,
        render=render,
    )


def _actions(space: Any) -> Discrete | Box:
    kind = type(space).__name__
    if kind == "Discrete":
        return Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if kind == "Box" and jnp.issubdtype(space.dtype, jnp.floating):
        return Box(space.low, space.high, space.shape)
    raise UserError(
        f"No agent fits the actions {space}. They must be Discrete, or a Box of floats."
    )
