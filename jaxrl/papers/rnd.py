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
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops import returns
from jaxrl.ops.moments import Moments
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Fraction, value_at

__all__ = ["curious"]

_PPO = functools.partial(agents.ppo, bonus=targets.separate)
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
    weight: jax.Array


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
    values it apart, and any other gets it added to the reward. Replay has no order, so there each
    bonus is summed as if it lasted, which overstates the deviation.
    """
    inner, net, descent = agent(spaces), Net(torso(), features), Descent(optimizer)
    shape = spaces.observation.shape

    def init(key: jax.Array) -> _State:
        target, own = (net.init(k, shape) for k in jax.random.split(jax.random.fold_in(key, 2**31)))
        statistics = Moments.empty(shape), Moments.empty(()), jnp.zeros(()), jnp.zeros(())
        return _State(inner.init(key), target, descent.init(own), *statistics)

    def novelty(state: _State, weights: Any, steps: Transition) -> jax.Array:
        reached, seen = jax.lax.collapse(steps.next_observation, 0, 2), state.observations
        inputs = jnp.clip((reached - seen.mean) * jax.lax.rsqrt(seen.variance + 1e-8), -5, 5)
        errors = (net(weights, inputs) - net(state.target, inputs)) ** 2
        return errors.mean(axis=1).reshape(steps.reward.shape)

    def paid(state: _State, data: Any, errors: jax.Array) -> tuple[Any, jax.Array]:
        bonus = state.weight * errors * jax.lax.rsqrt(state.sums.variance + 1e-12)
        if inner.values_bonus:
            return data._replace(bonus=bonus), bonus
        return data._replace(steps=data.steps._replace(reward=data.steps.reward + bonus)), bonus

    def update(state: _State, data: Any, key: jax.Array, clock: Clock) -> Any:
        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            errors = novelty(state, weights, data.steps)
            return errors.ravel().mean(where=real), errors

        real = None if isinstance(data, Rollout) else data.written.ravel()
        reached = jax.lax.collapse(data.steps.next_observation, 0, 2)
        state = state._replace(observations=state.observations.add(reached, real))
        predictor, errors = jax.lax.scan(
            lambda old, _: descent.minimise(old, loss, clock.step), state.predictor, length=updates
        )
        sums = errors[0] / (1 - discount + 1e-6)
        if isinstance(data, Rollout):
            backwards = errors[0].at[0].add(discount * state.running)[::-1].T
            sums = returns.reward_to_go(backwards, jnp.full_like(backwards, discount))
        state = state._replace(
            predictor=predictor,
            sums=state.sums.add(sums.ravel(), real),
            running=sums[:, 0].mean(),
            weight=jnp.float32(value_at(weight, clock.step)),
        )
        data, bonus = paid(state, data, errors[0])
        learned, metrics = inner.update(state.inner, data, key, clock)
        return state._replace(inner=learned), metrics | {"bonus": bonus, "novelty": errors[0]}

    def value_error(state: _State, rollout: Rollout) -> jax.Array:
        assert inner.value_error
        errors = novelty(state, state.predictor.weights, rollout.steps)
        return inner.value_error(state.inner, paid(state, rollout, errors)[0])

    own: Any = {"init": init, "update": update, "value_error": inner.value_error and value_error}
    return dataclasses.replace(inner.within(lambda state: state.inner), **own)
