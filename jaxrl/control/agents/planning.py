"""Model-predictive control: plans in a learned model, and takes the first action."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control import searches
from jaxrl.control.agent import Agent, Clock
from jaxrl.control.imagination import imagine
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.models import world_models
from jaxrl.models.world_models.interface import ModelPart
from jaxrl.run.parts import Coefficient, Count, Positive, value_at


class _State(NamedTuple):
    model: Any


def planner(
    spaces: Spaces,
    *,
    model: ModelPart = world_models.ensemble,
    search: searches.Search = searches.cem,
    horizon: Count = 25,
    candidates: Count = 400,
    iterations: Count = 5,
    initial_std: Positive = 1.0,
    noise: Coefficient = 0.1,
) -> Agent:
    """At each step, `iterations` times over, it tries `candidates` plans of `horizon` actions.

    They are drawn around what is left of the last step's plan, and `search` weighs them to give the
    next draw. A discrete action is the largest entry of a vector. Exploring adds `noise`.
    """
    world, discrete = model(spaces), isinstance(spaces.action, Discrete)
    shape = horizon, spaces.action.size

    def chosen(plans: jax.Array) -> jax.Array:
        return plans.argmax(axis=-1) if discrete else spaces.action.vector(plans)

    def outcome(params: Any, start: Any, key: jax.Array, plan: jax.Array) -> jax.Array:
        def follow(time: jax.Array, observation: jax.Array, key: jax.Array) -> Any:
            return time + 1, plan[time]

        copy = jax.tree.map(lambda x: x[None], start)
        env = world.environment(params, copy[1])
        steps = imagine(env, copy, follow, key, horizon, lambda n: jnp.zeros(n, int)).steps
        total = steps.reward.sum(where=jnp.cumsum(steps.first, axis=0) == 1)
        return jnp.where(jnp.isfinite(total), total, -1e30)

    def improve(params: Any, start: Any, plan: jax.Array, key: jax.Array) -> jax.Array:
        def narrow(normal: Any, keys: jax.Array) -> Any:
            drawn = normal[0] + normal[1] * jax.random.normal(keys[0], (candidates, *shape))
            plans = chosen(drawn)
            # All meet the same luck in the model, or the search would favour lucky plans.
            returns = jax.vmap(lambda one: outcome(params, start, keys[1], one))(plans)
            weight = search(returns)[:, None, None]
            mean = (weight * (drawn := drawn if discrete else plans)).sum(axis=0)
            return (mean, jnp.sqrt((weight * (drawn - mean) ** 2).sum(axis=0))), None

        normal = plan, jnp.full(shape, initial_std, jnp.float32)
        return jax.lax.scan(narrow, normal, jax.random.split(key, (iterations, 2)))[0][0]

    def act(state: _State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        keys = jax.random.split(jax.random.key(0) if key is None else key)

        def one(memory: Any, observation: jax.Array) -> Any:
            latent = world.observe(None, *memory[:2], observation, state.model)
            return latent, improve(state.model, (latent, observation), memory[2], keys[0])

        latent, plan = jax.vmap(one)(memory, observation)
        jitter = value_at(noise, step) * jax.random.normal(keys[1], plan[:, 0].shape)
        action = chosen(plan[:, 0] if key is None else plan[:, 0] + jitter)
        rest = jnp.pad(plan[:, 1:], [(0, 0), (0, 1), (0, 0)])
        return (latent, spaces.action.vector(action), rest), action

    def update(state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        params, metrics = world.update(state.model, sample, key, clock.step)
        return _State(params), metrics

    def memory(batch: int) -> Any:
        blank = world.blank(), jnp.zeros(shape[1]), jnp.zeros(shape)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (batch, *x.shape)), blank)

    return Agent(
        init=lambda key: _State(world.init(key)),
        act=act,
        update=update,
        window=world.window,
        memory=memory,
        model=lambda state: (world, state.model),
    )
