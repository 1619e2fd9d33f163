"""Twin Delayed DDPG, arXiv 1802.09477."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control import critics, losses
from jaxrl.control.agent import Agent, Clock, require_actions
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.parts import Coefficient, Count, Fraction, NonNegative, value_at


class _State(NamedTuple):
    actor: critics.Tracked
    critic: critics.Tracked


def td3(
    spaces: Spaces,
    *,
    torso: torsos.Torso = critics.WIDE,
    critic: critics.CriticPart = critics.ensemble,
    optimizer: Optimizer = critics.ADAM,
    actor_loss: losses.ActorLoss = losses.highest_value,
    target_rate: Fraction = 0.005,
    actor_every: Count = 2,
    noise: Coefficient = 0.1,
    target_noise: NonNegative = 0.2,
    target_noise_clip: NonNegative = 0.5,
) -> Agent:
    """The actor and both targets move once in `actor_every` critic updates.

    Each noise is a deviation, for actions between -1 and 1.
    """
    require_actions(spaces, "continuous", "TD3")
    judge, descent = critic(spaces), Descent(optimizer)
    net = Net(torso(), spaces.action.size, scale=0.01)

    def policy(weights: Any, observation: jax.Array) -> jax.Array:
        return jnp.tanh(net(weights, observation))

    def init(key: jax.Array) -> _State:
        keys = jax.random.split(key)
        actor = critics.Tracked.start(descent, net.init(keys[0], spaces.observation.shape))
        return _State(actor, judge.init(keys[1]))

    def act(state: _State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        action = policy(state.actor.online.weights, observation)
        if key is not None:
            action += value_at(noise, step) * jax.random.normal(key, action.shape)
        return memory, jnp.clip(action, -1, 1)

    def update(state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        keys, observation = jax.random.split(key), sample.steps.observation[:, 0]
        reached = judge.returns(sample).next_observation
        action = policy(state.actor.target, reached)
        jitter = target_noise * jax.random.normal(keys[0], action.shape)
        action = jnp.clip(action + jnp.clip(jitter, -target_noise_clip, target_noise_clip), -1, 1)

        def improve(old: _State) -> _State:
            first = jax.tree.map(lambda stack: stack[:1], old.critic.online.weights)

            def loss(weights: Any) -> tuple[jax.Array, None]:
                q = judge.values(first, observation, own := policy(weights, observation))[0]
                return actor_loss(q, own, sample.steps.action[:, 0]).mean(), None

            actor = old.actor._replace(
                online=descent.minimise(old.actor.online, loss, clock.step)[0]
            )
            return _State(actor.track(target_rate), old.critic.track(target_rate))

        onward = judge.lowest(state.critic, reached, action, keys[1])
        fitted, metrics = judge.fit(state.critic, sample, onward, clock.step)
        return clock.every(actor_every, improve, _State(state.actor, fitted)), metrics

    return Agent(init=init, act=act, update=update, window=judge.returns.window)
