"""Soft Actor-Critic with a learned temperature, arXiv 1812.05905."""

import dataclasses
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


class State(NamedTuple):
    """`multiplier` is for a critic under a constraint."""

    actor: Trainable
    log_temperature: Trainable
    critic: critics.Tracked
    multiplier: Any = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftActor:
    """All of SAC but the fitting of its critic."""

    spaces: Spaces
    net: Net
    judge: critics.Ensemble
    descent: Descent
    target_rate: float
    initial_temperature: float
    target_entropy: float
    every: int = 1
    value: str = "min"

    def policy(self, weights: Any, observation: jax.Array) -> TanhNormal:
        mean, log_std = jnp.split(self.net(weights, observation), 2, axis=1)
        return TanhNormal(mean, jnp.clip(log_std, -20, 2))

    def init(self, key: jax.Array) -> State:
        keys = jax.random.split(key)
        actor = self.descent.init(self.net.init(keys[0], self.spaces.observation.shape))
        log_temperature = self.descent.init(jnp.log(jnp.float32(self.initial_temperature)))
        return State(actor, log_temperature, self.judge.init(keys[1]))

    def act(self, state: State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        now = self.policy(state.actor.weights, observation)
        return memory, now.mode() if key is None else now.sample(key)

    def follow(self, state: State, sample: Sequences, key: jax.Array, clock: Clock) -> State:
        """Moves the actor, the temperature and the targets, after the critic."""
        observation, critic = sample.steps.observation[:, 0], state.critic.online.weights
        temperature = jnp.exp(state.log_temperature.weights)

        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            action, logprob = self.policy(weights, observation).sample_with_logprob(key)
            q = getattr(self.judge.values(critic, observation, action), self.value)(0)
            return (temperature * logprob - q).mean(), -logprob.mean()

        def improve(old: tuple[Trainable, Trainable]) -> tuple[Trainable, Trainable]:
            actor, entropy = self.descent.minimise(old[0], loss, clock.step)
            excess = entropy - self.target_entropy * self.spaces.action.size
            return actor, self.descent.apply(old[1], excess, clock.step)

        improved = clock.every(self.every, improve, state[:2])
        return State(*improved, state.critic.track(self.target_rate), state.multiplier)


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
    entropy_in_value: bool = True,
) -> Agent:
    """`optimizer` trains the actor and the temperature, once in `actor_every` critic updates.

    The actor raises the `actor_value` of the critics. `target_entropy` is for each dimension of an
    action between -1 and 1. Without `entropy_in_value`, the critics value rewards alone.
    """
    require_actions(spaces, "continuous", "SAC")
    soft = SoftActor(
        spaces=spaces,
        net=Net(torso(), 2 * spaces.action.size, scale=0.01),
        judge=(judge := critic(spaces)),
        descent=Descent(optimizer),
        target_rate=target_rate,
        initial_temperature=initial_temperature,
        target_entropy=target_entropy,
        every=actor_every,
        value=actor_value,
    )

    def update(state: State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        keys, temperature = jax.random.split(key, 3), jnp.exp(state.log_temperature.weights)
        reached = judge.returns(sample).next_observation
        action, logprob = soft.policy(state.actor.weights, reached).sample_with_logprob(keys[0])
        onward = judge.lowest(state.critic, reached, action, keys[1])
        onward -= temperature * logprob if entropy_in_value else 0
        fitted, metrics = judge.fit(state.critic, sample, onward, clock.step)
        state = soft.follow(state._replace(critic=fitted), sample, keys[2], clock)
        return state, metrics | {"temperature": temperature}

    return Agent(init=soft.init, act=soft.act, update=update, window=judge.returns.window)
