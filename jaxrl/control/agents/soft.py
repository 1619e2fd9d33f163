"""Soft Actor-Critic with a learned temperature, arXiv 1812.05905."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control import critics
from jaxrl.control.agent import Agent, Clock, require_actions
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops.distributions import TanhNormal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count, Fraction, Positive


class _State(NamedTuple):
    actor: Trainable
    log_temperature: Trainable
    critic: critics.Tracked


def sac(
    spaces: Spaces,
    *,
    torso: torsos.Torso = critics.WIDE,
    critic: critics.CriticPart = critics.ensemble,
    optimizer: Optimizer = critics.ADAM,
    target_rate: Fraction = 0.005,
    actor_every: Count = 1,
    actor_value: Literal["min", "mean"] = "min",
    initial_temperature: Positive = 1.0,
    target_entropy: float = -1.0,
) -> Agent:
    """`optimizer` trains the actor and the temperature, once in `actor_every` critic updates.

    The actor raises the `actor_value` of the critics. `target_entropy` is for each dimension of an
    action between -1 and 1.
    """
    require_actions(spaces, "continuous", "SAC")
    size, judge, descent = spaces.action.size, critic(spaces), Descent(optimizer)
    net = Net(torso(), 2 * size, scale=0.01)

    def policy(weights: Any, observation: jax.Array) -> TanhNormal:
        mean, log_std = jnp.split(net(weights, observation), 2, axis=1)
        return TanhNormal(mean, jnp.clip(log_std, -20, 2))

    def init(key: jax.Array) -> _State:
        keys = jax.random.split(key)
        actor = descent.init(net.init(keys[0], spaces.observation.shape))
        return _State(
            actor, descent.init(jnp.log(jnp.float32(initial_temperature))), judge.init(keys[1])
        )

    def act(state: _State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        now = policy(state.actor.weights, observation)
        return memory, now.mode() if key is None else now.sample(key)

    def update(state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        keys, observation = jax.random.split(key, 3), sample.steps.observation[:, 0]
        temperature = jnp.exp(state.log_temperature.weights)

        def ahead(observation: jax.Array) -> tuple[jax.Array, jax.Array]:
            action, logprob = policy(state.actor.weights, observation).sample_with_logprob(keys[0])
            return action, -temperature * logprob

        fitted, metrics = judge.update(state.critic, sample, ahead, keys[1], clock.step)

        def actor_loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            action, logprob = policy(weights, observation).sample_with_logprob(keys[2])
            q = getattr(judge.values(fitted.online.weights, observation, action), actor_value)(0)
            return (temperature * logprob - q).mean(), -logprob.mean()

        def improve(old: tuple[Trainable, Trainable]) -> tuple[Trainable, Trainable]:
            actor, entropy = descent.minimise(old[0], actor_loss, clock.step)
            return actor, descent.apply(old[1], entropy - target_entropy * size, clock.step)

        improved = clock.every(actor_every, improve, state[:2])
        return _State(*improved, fitted.track(target_rate)), metrics | {"temperature": temperature}

    return Agent(init=init, act=act, update=update, window=judge.returns.window)
