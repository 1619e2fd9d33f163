"""Exploration by Random Network Distillation, arXiv 1810.12894."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.control import agents, targets
from jaxrl.control.agent import Agent, Clock, Rollout
from jaxrl.control.setting import AgentPart
from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops import returns
from jaxrl.ops.moments import Moments
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Fraction, value_at

__all__ = ["curious"]

_PPO = functools.partial(agents.ppo, bonus=targets.stream)
_TORSO = functools.partial(torsos.mlp, activation="relu")
_ADAM = functools.partial(optax.adam, learning_rate=1e-4)


class _State(NamedTuple):
    """`running` is the copies' mean discounted sum of bonuses. The next rollout goes on from it."""

    inner: Any
    target: Any
    predictor: Trainable
    observations: Moments
    sums: Moments
    running: jax.Array


def curious(
    spaces: Spaces,
    *,
    agent: AgentPart = _PPO,  # type: ignore[assignment]
    weight: Coefficient = 0.5,
    discount: Fraction = 0.99,
    torso: torsos.Torso = _TORSO,
    features: Count = 64,
    optimizer: Optimizer = _ADAM,
    updates: Count = 4,
) -> Agent:
    """Pays any `agent` for the error in predicting a random network on what each action led to.

    The bonus is divided by the deviation of its sum at `discount`. An agent with a `bonus` stream
    values it apart, and any other gets it added to the reward.
    """
    inner, net, descent = agent(spaces), Net(torso(), features), Descent(optimizer)
    shape = spaces.observation.shape

    def init(key: jax.Array) -> _State:
        target, own = (net.init(k, shape) for k in jax.random.split(jax.random.fold_in(key, 2**31)))
        statistics = Moments.empty(shape), Moments.empty(()), jnp.zeros(())
        return _State(inner.init(key), target, descent.init(own), *statistics)

    def update(state: _State, data: Any, key: jax.Array, clock: Clock) -> Any:
        reached = jax.lax.collapse(data.steps.next_observation, 0, 2)
        seen = state.observations.add(reached)
        inputs = jnp.clip((reached - seen.mean) * jax.lax.rsqrt(seen.variance + 1e-8), -5, 5)
        wanted = net(state.target, inputs)

        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            errors = ((net(weights, inputs) - wanted) ** 2).mean(axis=1)
            return errors.mean(), errors.reshape(data.steps.reward.shape)

        predictor, errors = jax.lax.scan(
            lambda old, _: descent.minimise(old, loss, clock.step), state.predictor, length=updates
        )
        sums = errors[0] / (1 - discount + 1e-6)  # from replay, which has no order
        if isinstance(data, Rollout):
            backwards = errors[0].at[0].add(discount * state.running)[::-1].T
            sums = returns.reward_to_go(backwards, jnp.full_like(backwards, discount))
        moments = state.sums.add(sums.ravel())
        bonus = value_at(weight, clock.step) * errors[0] * jax.lax.rsqrt(moments.variance + 1e-12)
        added = data.steps._replace(reward=data.steps.reward + bonus)
        data = data._replace(bonus=bonus) if inner.values_bonus else data._replace(steps=added)
        learned, metrics = inner.update(state.inner, data, key, clock)
        new = _State(learned, state.target, predictor, seen, moments, sums[:, 0].mean())
        return new, metrics | {"bonus": bonus, "novelty": errors[0]}

    return dataclasses.replace(inner.within(lambda state: state.inner), init=init, update=update)
