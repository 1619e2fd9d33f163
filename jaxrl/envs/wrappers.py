"""Environments made from others."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.checks import check_environment
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box
from jaxrl.errors import UserError, suggest
from jaxrl.run.parts import Function, NonNegative, Slot, name_of


def _named(text: str) -> Any:
    from jaxrl.envs import catalogue  # which lists these wrappers

    return catalogue.named(text)


Inner = Annotated[Function, Slot("jaxrl.envs.catalogue", natural=_named)]


def noisy_rewards(*, env: Inner, std: NonNegative = 1.0) -> Environment:
    """Adds normal noise to every reward. For scores without it, set `config.eval_env`."""
    inner = opened(env, "noisy_rewards")

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        key, own = jax.random.split(key)
        moved = inner.step(key, state, action, params)
        return moved._replace(reward=moved.reward + std * jax.random.normal(own))

    return dataclasses.replace(inner, step=step)


def family(*, env: Inner, ranges: Mapping[str, Sequence[float]], shown: bool = True) -> Environment:
    """Each episode has its own task: a value within `[low, high]` for each named one of `params`.

    Tasks are uniform, unless a curriculum chooses them. If `shown`, the observation is flattened,
    and ends with the task, scaled to lie within -1 and 1.
    """
    inner = opened(env, "family")
    tasks, seen = _tasks(inner.params, ranges), inner.observation_space

    def under(task: jax.Array, params: Any) -> Any:
        own = dict(zip(ranges, task, strict=True))
        if isinstance(params, Mapping):
            return {**params, **own}
        is_tuple = isinstance(params, tuple)
        return params._replace(**own) if is_tuple else dataclasses.replace(params, **own)

    def observe(observation: Any, task: jax.Array) -> Any:
        return jnp.append(observation, tasks.to_agent(task[None])) if shown else observation

    def begin(key: jax.Array, task: jax.Array, params: Any) -> tuple[Any, Any]:
        state, observation = inner.reset(key, under(task, params))
        return (state, task), observe(observation, task)

    def reset(key: jax.Array, params: Any) -> tuple[Any, Any]:
        key, own = jax.random.split(key)
        return begin(key, tasks.from_agent(tasks.sample(own, 1))[0], params)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        moved, task = inner.step(key, state[0], action, under(state[1], params)), state[1]
        return moved._replace(
            state=(moved.state, task), observation=observe(moved.observation, task)
        )

    ones, draw = np.ones(tasks.size), inner.render
    longer = Box(np.append(seen.low, -ones), np.append(seen.high, ones))
    made = around(inner, reset=reset, step=step, tasks=tasks, begin=begin)
    return dataclasses.replace(
        made,
        observation_space=longer if shown else seen,
        render=draw and (lambda state, p: draw(state[0], under(state[1], p))),
    )


def opened(env: Any, wrapper: str) -> Environment:
    """Builds and checks the environment within a wrapper."""
    made, fn = env(), getattr(env, "fn", env)
    if not isinstance(made, Environment):
        raise UserError(
            f"{wrapper} needs an environment that steps on the device, and {name_of(fn)} does not."
        )
    if not is_ours(fn):
        check_environment(made)
    return made


def is_ours(fn: Function) -> bool:
    return getattr(fn, "__module__", "").startswith(("jaxrl.envs.", "jaxrl.papers."))


def around(inner: Environment, *, logs: Any = lambda own: {}, **changes: Any) -> Environment:
    """For a wrapper whose state is `(inner state, its own)`, and whose params are the inner's.

    `logs` gives the metrics of its own state.
    """
    render = inner.render
    usual: Any = {
        "render": render and (lambda state, params: render(state[0], params)),
        "metrics": lambda state: {**inner.metrics(state[0]), **logs(state[1])},
    }
    return dataclasses.replace(inner, **(usual | _NOT_INHERITED | changes))


def with_own_params(inner: Environment, own: Any, **changes: Any) -> Environment:
    """As `around`, for a wrapper whose params are `(inner params, own)`."""
    render, schedule = inner.render, inner.schedule
    examined, variants = inner.examined, inner.variants
    usual: Any = {
        "params": (inner.params, own),
        "render": render and (lambda state, params: render(state[0], params[0])),
        "schedule": schedule and (lambda params, step: (schedule(params[0], step), params[1])),
        "examined": examined and (lambda params: (examined(params[0]), params[1])),
        "variants": variants and {name: (params, own) for name, params in variants.items()},
    }
    return around(inner, **(usual | changes))


_NOT_INHERITED = dict.fromkeys(["expert", "tasks", "begin"])


def _tasks(params: Any, ranges: Mapping[str, Sequence[float]]) -> Box:
    known = params if isinstance(params, Mapping) else getattr(params, "_asdict", dict)()
    known = vars(params) if dataclasses.is_dataclass(params) else known
    known = [name for name, value in known.items() if jnp.isscalar(value)]
    for name, bounds in ranges.items():
        if name not in known:
            raise UserError(f"The environment has no parameter {name!r}. {suggest(name, known)}")
        pair = (
            isinstance(bounds, Sequence) and [type(x) in (int, float) for x in bounds] == [True] * 2
        )
        if not (pair and -np.inf < bounds[0] <= bounds[1] < np.inf):
            raise UserError(f"The range of {name} must be [low, high], not {bounds!r}.")
    if not ranges:
        raise UserError(f"A family needs the range of one or more of {known}.")
    return Box(*np.array(list(ranges.values())).T)
