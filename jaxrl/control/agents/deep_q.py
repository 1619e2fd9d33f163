"""Deep Q-learning, arXiv 1312.5602, with a target network."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.control import targets
from jaxrl.control.agent import Agent, Clock, Rollout, epsilon_greedy, require_actions
from jaxrl.control.critics import ADAM, Tracked
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.models import q_heads, torsos, value_heads
from jaxrl.models.nets import Net
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.parts import Coefficient, Count, Fraction, Positive, value_at

_TORSO = functools.partial(torsos.mlp, widths=(128, 128), activation="relu")


def dqn(
    spaces: Spaces,
    *,
    torso: torsos.Torso = _TORSO,
    head: q_heads.QHead = q_heads.plain,
    value: value_heads.Value = value_heads.squared_error,
    returns: targets.Returns = targets.n_step,
    bootstrap: targets.Bootstrap = targets.max_q,
    optimizer: Optimizer = ADAM,
    max_grad_norm: Positive | None = 10.0,
    epsilon: Coefficient = 0.05,
    target_every: Count = 100,
    target_rate: Fraction = 1.0,
) -> Agent:
    """Acts at random with probability `epsilon`.

    Every `target_every` updates, the target network moves `target_rate` of the way to the online.
    """
    require_actions(spaces, "discrete", "DQN")
    scalar, backups, descent = value(), returns(), Descent(optimizer, max_grad_norm)
    net = Net(torso(), (1 + spaces.action.size) * scalar.size)

    def outputs(weights: Any, observation: jax.Array) -> jax.Array:
        return head(net(weights, observation).reshape(observation.shape[0], -1, scalar.size))

    def init(key: jax.Array) -> Tracked:
        return Tracked.start(descent, net.init(key, spaces.observation.shape))

    def act(state: Tracked, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        values = scalar.mean(outputs(state.online.weights, observation))
        return memory, epsilon_greedy(values, value_at(epsilon, step), key)

    def value_error(state: Tracked, rollout: Rollout) -> jax.Array:
        steps = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), rollout.steps)
        seen = steps.observation, steps.next_observation
        now, ahead = (scalar.mean(outputs(state.online.weights, x)) for x in seen)
        target = steps.reward + backups.discount * ~steps.terminated * ahead.max(axis=1)
        return abs(target - now[jnp.arange(len(now)), steps.action]).reshape(
            rollout.steps.first.shape
        )

    def update(state: Tracked, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        backup, both = backups(sample), (state.online.weights, state.target)
        onward = bootstrap(*(scalar.mean(outputs(w, backup.next_observation)) for w in both))
        target = backup.reward + backup.discount * onward

        def loss(weights: Any) -> Any:
            taken = outputs(weights, backup.observation)[jnp.arange(len(target)), backup.action]
            losses, q = scalar.loss(taken, target), scalar.mean(taken)
            logged = {"critic_loss": losses, "q": q, "td_error": jnp.abs(q - target)}
            return (losses * sample.weight).mean(), logged

        online, metrics = descent.minimise(state.online, loss, clock.step)
        state = state._replace(online=online)
        return clock.every(target_every, lambda old: old.track(target_rate), state), metrics

    return Agent(init=init, act=act, update=update, window=backups.window, value_error=value_error)
