"""Tells the author of an environment what is wrong with it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run import user_code

_COPIES, _STEPS = 8, 200
_ADVICE = {
    jax.errors.TracerBoolConversionError: "Use jnp.where, & and | in place of if, and, or.",
    jax.errors.TracerArrayConversionError: "Use jax.numpy in place of numpy.",
    jax.errors.TracerIntegerConversionError: "Index a jax.numpy array, not a list.",
    jax.errors.ConcretizationTypeError: "Keep values as arrays: no float(), int() or math.",
}


def check_environment(env: Environment) -> None:
    """Raises a `UserError` listing the faults that tracing `env` and acting at random show."""
    for stage in (_declarations, _types, _purity, _values):  # each needs those before it to pass
        if faults := list(stage(env)):
            raise UserError("The environment has faults:" + "".join(f"\n- {f}" for f in faults))


def _declarations(env: Environment) -> Iterator[str]:
    if not isinstance(env.observation_space, Box):
        yield "observation_space must be a jaxrl.envs.Box."
    if not isinstance(env.action_space, Discrete | Box) or env.action_space.size < 1:
        yield "action_space must be a jaxrl.envs.Discrete or Box, and not empty."
    if not isinstance(env.max_steps, int | np.integer) or not 0 < env.max_steps < 2**31:
        yield f"max_steps must be a positive whole number, not {env.max_steps!r}."


def _types(env: Environment) -> Iterator[str]:
    started = _traced("reset(key, params)", lambda: env.reset(jax.random.key(0), env.params), ())
    if not isinstance(started, tuple) or len(started) != 2:
        yield "reset must return (state, observation)."
        return
    moved = _traced(
        "step(key, state, action, params)", functools.partial(_step, env), (started[0],)
    )
    if not isinstance(moved, Step):
        yield "step must return a jaxrl.envs.Step(state, observation, reward, terminated)."
        return
    wanted = env.observation_space
    seen: Any
    for name, seen in (("reset", started[1]), ("step", moved.observation)):
        if getattr(seen, "shape", None) != wanted.shape:
            yield f"{name} gives the observation {_kind(seen)}, not of the shape {wanted.shape}."
        elif jnp.issubdtype(seen.dtype, jnp.floating) and wanted.dtype.kind != "f":
            yield f"{name} gives a {seen.dtype} observation, which {wanted.dtype} would round."
    for name in ("reward", "terminated", "truncated"):
        if getattr(value := getattr(moved, name), "shape", None) != ():
            yield f"{name} must be one value, not {_kind(value)}."
        elif name != "reward" and value.dtype != bool:
            yield f"{name} must be a bool, not {value.dtype}. Are Step's fields in order?"
    before, after = (jax.tree.map(_kind, state) for state in (started[0], moved.state))
    if before != after:
        yield f"The state must keep its form. reset gives {before}, but step gives {after}."


def _purity(env: Environment) -> Iterator[str]:
    def begin() -> Any:
        state, observation = env.reset(jax.random.key(0), env.params)
        return observation, _step(env, jax.tree.map(jnp.asarray, state))[1:]

    if any(str(first) != str(second) for first, second in [(begin(), begin()) for _ in range(2)]):
        yield "The same key gave different results. Draw from `key`, and keep all else in `state`."


def _values(env: Environment) -> Iterator[str]:
    vector, space, lane = DeviceVector(env, _COPIES), env.action_space, jnp.array(0)

    def one(position: Any, keys: jax.Array) -> Any:
        action = space.from_agent(space.sample(keys[0], _COPIES))
        onward, result = vector.step(keys[1], lane, position, action)
        return onward, (jnp.stack([position.observation, result.next_observation]), result.reward)

    start = vector.reset(jax.random.key(0), lane)
    _, (seen, reward) = jax.lax.scan(one, start, jax.random.split(jax.random.key(1), (_STEPS, 2)))
    for name, values in (("observation", seen), ("reward", reward)):
        if len(bad := np.argwhere(~np.isfinite(values))):
            yield f"The {name} is not finite at step {bad[0, 0] + 1} of acting at random."
    box = env.observation_space
    if (outside := (seen < box.low - 1e-5) | (seen > box.high + 1e-5)).any():
        place = tuple(np.argwhere(outside)[0].tolist())
        yield f"observation{list(place[3:])} reaches {seen[place]:g}, outside observation_space."


def _step(env: Environment, state: Any) -> Step:
    key, space = jax.random.key(1), env.action_space
    return env.step(key, state, space.from_agent(space.sample(key, 1))[0], env.params)


def _traced(name: str, fn: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return jax.eval_shape(fn, *arguments)
    except Exception as error:
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), "")
        cause = user_code.blame(error) or error
        raise UserError(f"JAX cannot trace the environment's {name}. {advice}\n{cause}") from error


def _kind(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else type(value).__name__
