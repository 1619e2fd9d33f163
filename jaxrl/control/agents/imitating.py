"""Agents whose actors copy stored actions: behaviour cloning, and IQL, arXiv 2110.06169."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control import critics, losses
from jaxrl.control.agent import Agent, Clock
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Fraction, Positive, value_at


class _State(NamedTuple):
    actor: Trainable
    critic: Any = ()
    value: Any = ()


@dataclasses.dataclass(frozen=True)
class _Actor:
    """For continuous actions its weights are shaped as SAC's, so that SAC can start from them."""

    spaces: Spaces
    net: Net
    descent: Descent

    @classmethod
    def of(cls, spaces: Spaces, torso: Any, optimizer: Optimizer) -> "_Actor":
        outputs = spaces.action.size * (1 if isinstance(spaces.action, Discrete) else 2)
        return cls(spaces, Net(torso(), outputs, scale=0.01), Descent(optimizer))

    def init(self, key: jax.Array) -> Trainable:
        return self.descent.init(self.net.init(key, self.spaces.observation.shape))

    def act(self, state: _State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        policy = self._policy(state.actor.weights, observation)
        action = policy.mode() if key is None else policy.sample(key)
        return memory, action if action.ndim == 1 else self.spaces.action.vector(action)

    def imitate(self, old: Trainable, sample: Sequences, weight: Any, step: Any) -> Any:
        def loss(weights: Any) -> Any:
            policy = self._policy(weights, sample.steps.observation[:, 0])
            surprise = -policy.logprob(sample.steps.action[:, 0])
            logged = {"policy_loss": weight * surprise, "entropy": policy.entropy()}
            return (weight * surprise * sample.weight).mean(), logged

        return self.descent.minimise(old, loss, step)

    def _policy(self, weights: Any, observation: jax.Array) -> Categorical | Normal:
        outputs, size = self.net(weights, observation), self.spaces.action.size
        if isinstance(self.spaces.action, Discrete):
            return Categorical(outputs)
        bounded = str(self.spaces.action) == "continuous"
        mean = jnp.tanh(outputs[:, :size]) if bounded else outputs[:, :size]
        # The deviation does not depend on the observation: it is the bias of SAC's.
        return Normal(mean, jnp.clip(weights["head"]["params"]["bias"][size:], -5, 2))


def bc(
    spaces: Spaces, *, torso: torsos.Torso = critics.WIDE, optimizer: Optimizer = critics.ADAM
) -> Agent:
    """Behaviour cloning: raises the likelihood of the stored actions."""
    actor = _Actor.of(spaces, torso, optimizer)

    def update(state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        trained, metrics = actor.imitate(state.actor, sample, 1.0, clock.step)
        return _State(trained), metrics

    return Agent(init=lambda key: _State(actor.init(key)), act=actor.act, update=update, window=1)


def iql(
    spaces: Spaces,
    *,
    torso: torsos.Torso = critics.WIDE,
    critic: critics.CriticPart = critics.ensemble,
    optimizer: Optimizer = critics.ADAM,
    value_loss: losses.ValueLoss = losses.expectile,
    sharpness: Coefficient = 3.0,
    max_weight: Positive = 100.0,
    target_rate: Fraction = 0.005,
) -> Agent:
    """Clones each action with the weight `exp(sharpness * (Q - V))`, up to `max_weight`.

    V has a `torso` like the actor's, and the critic's optimiser. No unseen action is ever valued.
    """
    actor, judge, net = _Actor.of(spaces, torso, optimizer), critic(spaces), Net(torso(), 1)

    def init(key: jax.Array) -> _State:
        keys = jax.random.split(key, 3)
        value = judge.descent.init(net.init(keys[2], spaces.observation.shape))
        return _State(actor.init(keys[0]), judge.init(keys[1]), value)

    def update(state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        backup, step = judge.returns(sample), clock.step
        q = judge.lowest(state.critic, backup.observation, backup.action, key)

        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            each = value_loss(q - net(weights, backup.observation)[:, 0])
            return (each * sample.weight).mean(), each

        value, misfit = judge.descent.minimise(state.value, loss, step)
        now, onward = (
            net(value.weights, x)[:, 0] for x in (backup.observation, backup.next_observation)
        )
        weight = jnp.minimum(jnp.exp(value_at(sharpness, step) * (q - now)), max_weight)
        trained, metrics = actor.imitate(state.actor, sample, weight, step)
        fitted, more = judge.fit(state.critic, sample, onward, step)
        logged = metrics | more | {"value_loss": misfit, "advantage_size": jnp.abs(q - now)}
        return _State(trained, fitted.track(target_rate), value), logged

    return Agent(init=init, act=actor.act, update=update, window=judge.returns.window)
