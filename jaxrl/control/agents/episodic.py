"""The clipped surrogate with no critic: each step is credited with its episode's whole return."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.control import actors, minibatching
from jaxrl.control.agent import Agent, Clock, Rollout
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.ops import baselines, divergences, reducer, returns, surrogates
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Positive, value_at

_ADAM = functools.partial(optax.adam, learning_rate=3e-4)


def critic_free(
    spaces: Spaces,
    *,
    actor: actors.Actor = actors.fresh,
    optimizer: Optimizer = _ADAM,
    max_grad_norm: Positive | None = 1.0,
    epochs: Count = 1,
    minibatches: Count = 1,
    clip: Coefficient = 0.2,
    whiten_epsilon: Positive = 1e-3,
) -> Agent:
    """Standardises returns over a rollout's episodes, adding `whiten_epsilon` to their deviation.

    Only episodes that begin and end in one rollout count, so make that much longer than they are.
    """
    net, descent = actor(spaces), Descent(optimizer, max_grad_norm)
    discrete = isinstance(spaces.action, Discrete)

    def distribution(weights: Any, outputs: jax.Array) -> Categorical | Normal:
        return Categorical(outputs) if discrete else Normal(outputs, weights["log_std"])

    def init(key: jax.Array) -> Trainable:
        spread = {} if discrete else {"log_std": jnp.zeros(spaces.action.size)}
        return descent.init({"actor": net.init(key, spaces.observation.shape)} | spread)

    def act(state: Trainable, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        memory, outputs = net.step(state.weights["actor"], memory, observation)
        policy = distribution(state.weights, outputs)
        return memory, policy.mode() if key is None else policy.sample(key)

    def logprob(weights: Any, memory: Any, steps: Transition) -> jax.Array:
        outputs = net.unroll(weights["actor"], memory, steps.observation, steps.first)[1]
        return distribution(weights, outputs).logprob(steps.action)

    def update(state: Trainable, rollout: Rollout, key: jax.Array, clock: Clock) -> Any:
        def loss(weights: Any, memory: Any, steps: Transition, old: Any, advantage: Any) -> Any:
            log_ratio, limit = logprob(weights, memory, steps) - old, value_at(clip, clock.step)
            surrogate, cut = surrogates.clipped(log_ratio, advantage, low=limit, high=limit)
            return reducer.reduce_whole(
                policy_loss=(surrogate, 1.0),
                clip_fraction=(cut, None),
                kl=(divergences.k3(-log_ratio), None),
            )

        def descend(state: Trainable, memory: Any, lesson: Any) -> Any:
            return descent.minimise(state, lambda w: loss(w, memory, *lesson), clock.step)

        steps, memory = rollout.steps, rollout.memory
        advantage, whole = advantages(steps, whiten_epsilon)
        lesson = steps, logprob(state.weights, memory, steps), advantage
        state, metrics = minibatching.passes(
            descend, state, memory, lesson, key, epochs, minibatches
        )
        return state, metrics | {"in_whole_episodes": whole}

    return Agent(init=init, act=act, update=update, memory=net.memory)


def advantages(steps: Transition, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """`[time, copy]`: each step's, and whether all of its episode is here. If not, it gets 0."""

    def from_start(values: jax.Array) -> jax.Array:
        return returns.reward_to_go(values[::-1].T, 1.0 - steps.first[::-1].T).T[::-1]

    whole = (steps.first.cumsum(axis=0) > 0) & (steps.last[::-1].cumsum(axis=0)[::-1] > 0)
    total = returns.reward_to_go(steps.reward.T, 1.0 - steps.last.T).T
    return from_start(baselines.whiten(total, steps.first & whole, epsilon)), whole
