"""DreamerV3, arXiv 2301.04104: an actor and a critic that learn inside a state-space model."""

import dataclasses
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from jaxrl.control.agent import Agent, Clock
from jaxrl.control.critics import Tracked
from jaxrl.control.imagination import imagine
from jaxrl.data.replay import Sequences
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.errors import UserError
from jaxrl.models import optimizers, value_heads
from jaxrl.models.world_models import layers, state_space
from jaxrl.models.world_models.interface import ENDLESS, ModelPart
from jaxrl.models.world_models.state_space import RSSM, Arrivals, Latent
from jaxrl.ops import returns
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Fraction, NonNegative, Range, value_at

_STD = 0.1, 1.0
_PERCENTILES, _PERCENTILE_RATE = np.array([5, 95]), 0.01


class _State(NamedTuple):
    model: state_space.Params
    actor: Trainable
    critic: Tracked
    percentiles: jax.Array


class Dream(NamedTuple):
    """`[time, start]`, with one more step of `features` and `onward` than of the rest."""

    features: jax.Array
    onward: jax.Array
    action: jax.Array
    reward: jax.Array


@dataclasses.dataclass(frozen=True)
class Dreamer:
    world: RSSM
    actor: layers.MLP
    critic: layers.MLP
    head: value_heads.ValueHead
    descent: Descent
    horizon: int
    trace_decay: float
    entropy_weight: Any
    replay_weight: float
    target_rate: float

    def init(self, key: jax.Array) -> _State:
        keys, features = jax.random.split(key, 3), self.world.blank().features
        return _State(
            self.world.init(keys[0]),
            self.descent.init(self.actor.init(keys[1], features)),
            Tracked.start(self.descent, self.critic.init(keys[2], features)),
            jnp.zeros(2),
        )

    def memory(self, batch: int) -> Any:
        blank = self.world.blank(), jnp.zeros(self.world.spaces.action.size)
        return jax.tree.map(lambda x: jnp.zeros((batch, *x.shape)), blank)

    def act(self, state: _State, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        keys: Any = (None, None) if key is None else jax.random.split(key)
        latent = self.world.observe(keys[0], memory[0], memory[1], observation, state.model)
        policy = self.policy(state.actor.weights, latent.features)
        action = policy.mode() if key is None else policy.sample(keys[1])
        return (latent, self.world.spaces.action.vector(action)), action

    def update(self, state: _State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        data, keys, step = Arrivals.of(sample, self.world.spaces), jax.random.split(key), clock.step

        def loss(weights: Any) -> Any:
            model, actor, critic = weights
            total, lesson = self.world.study(model, state.model.objective, data, keys[0], step)
            starts = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), lesson.states)
            dream = self.dream(*stop_gradient((model, actor, starts)), keys[1])
            imagined, target, percentiles, logged = self.imagined_loss(
                state, actor, critic, dream, data.mask.ravel(), step
            )
            replayed = self.replayed_loss(state, critic, lesson.states, data, target[0])
            total += imagined + self.replay_weight * replayed
            return total, (lesson.objective, percentiles, lesson.metrics | logged)

        old = state.model.networks, state.actor, state.critic.online
        (total, (objective, percentiles, metrics)), grads = jax.value_and_grad(loss, has_aux=True)(
            [own.weights for own in old]
        )
        descents = self.world.descent, self.descent, self.descent
        networks, actor, critic = (
            d.apply(own, g, step, total) for d, own, g in zip(descents, old, grads, strict=True)
        )
        return _State(
            state_space.Params(networks, objective),
            actor,
            state.critic._replace(online=critic).track(self.target_rate),
            jnp.where(jnp.isfinite(total), percentiles, state.percentiles),
        ), metrics

    def policy(self, weights: Any, features: jax.Array) -> Categorical | Normal:
        outputs = jnp.asarray(self.actor.apply(weights, features))
        if isinstance(self.world.spaces.action, Discrete):
            return Categorical(outputs)
        mean, raw = jnp.split(outputs, 2, axis=-1)
        std = _STD[0] + (_STD[1] - _STD[0]) * jax.nn.sigmoid(raw + 2)
        return Normal(jnp.tanh(mean), jnp.log(std))

    def dream(self, model: Any, actor: Any, starts: Latent, key: jax.Array) -> Dream:
        """Collects in the model, seeing its features. Episodes there fade, and never end."""

        def step(key: jax.Array, state: Latent, action: jax.Array, weights: Any) -> Step:
            state = self.world.advance(weights, key, state, action)
            return Step(state, state.features, self.world.reward(weights, state.features), False)

        def act(memory: Any, features: jax.Array, key: jax.Array) -> Any:
            return memory, self.policy(actor, features).sample(key)

        blank = self.world.blank()
        env = Environment(
            observation_space=Box(-np.inf, np.inf, blank.features.shape),
            action_space=self.world.spaces.action.of_agent,
            reset=lambda key, weights: (blank, blank.features),
            step=step,
            max_steps=ENDLESS,
            params=model,
        )
        steps = imagine(env, (starts, starts.features), act, key, self.horizon).steps
        features = jnp.concatenate([starts.features[None], steps.next_observation])
        return Dream(features, self.world.onward(model, features), steps.action, steps.reward)

    def imagined_loss(
        self, state: _State, actor: Any, critic: Any, dream: Dream, mask: jax.Array, step: Any
    ) -> Any:
        """The actor's and critic's loss, the `[time, start]` returns, and their percentiles."""
        outputs = jnp.asarray(self.critic.apply(critic, dream.features))
        value = stop_gradient(self.head.mean(outputs))
        columns = (x.T for x in (dream.reward, value[1:], dream.onward[1:]))
        target = returns.lambda_returns(*columns, self.trace_decay).T  # type: ignore[call-arg]
        latest = jnp.percentile(target, _PERCENTILES)
        percentiles = state.percentiles + _PERCENTILE_RATE * (latest - state.percentiles)
        advantage = (target - value[:-1]) / (scale := jnp.maximum(jnp.diff(percentiles)[0], 1))
        policy = self.policy(actor, dream.features[:-1])
        gain = advantage * policy.logprob(dream.action)
        gain += value_at(self.entropy_weight, step) * policy.entropy()
        fit = self._fit(state, outputs[:-1], dream.features[:-1], target)
        weight = jnp.cumprod(dream.onward[:-1], axis=0)
        logged = {
            "entropy": policy.entropy(),
            "value_loss": fit,
            "value": value,
            "return_scale": scale,
        }
        return (weight * (fit - gain)).mean(where=mask), target, percentiles, logged

    def replayed_loss(
        self, state: _State, critic: Any, states: Latent, data: Arrivals, imagined: jax.Array
    ) -> jax.Array:
        """Fits real rewards, resting on each state's `imagined` return. It shapes the model too."""
        follows = data.mask[:, 1:] & ~data.begins[:, 1:]
        target = returns.lambda_returns(
            data.reward[:, 1:],
            imagined.reshape(data.mask.shape)[:, 1:],
            self.world.discount * ~data.terminated[:, 1:],
            self.trace_decay * jnp.roll(follows, -1, axis=1),
        )
        features = states.features[:, :-1]
        outputs = jnp.asarray(self.critic.apply(critic, features))
        return (self._fit(state, outputs, features, target) * follows).mean(where=data.mask[:, 1:])

    def _fit(self, state: _State, outputs: Any, features: Any, target: jax.Array) -> jax.Array:
        slow = self.head.mean(jnp.asarray(self.critic.apply(state.critic.target, features)))
        return self.head.loss(outputs, target) + self.head.loss(outputs, stop_gradient(slow))


def dreamer(
    spaces: Spaces,
    *,
    model: ModelPart = state_space.rssm,
    width: Count = 64,
    mlp_layers: Count = 3,
    value: value_heads.Value = value_heads.symexp_two_hot,
    optimizer: Optimizer = optimizers.laprop,
    horizon: Count = 15,
    trace_decay: Fraction = 0.95,
    entropy_weight: Coefficient = 3e-4,
    replay_weight: NonNegative = 0.3,
    target_rate: Annotated[float, Range(above=0, at_most=1)] = 0.02,
) -> Agent:
    """Imagines `horizon` steps from every state of a sample. The `model` holds the discount.

    The actor and critic have `mlp_layers` of `width`. The critic also fits replayed rewards, with
    `replay_weight`, and stays near a copy that follows it at `target_rate`.
    """
    if not isinstance(world := model(spaces), RSSM):
        raise UserError("Dreamer acts on the state of an rssm. For other models, see control/dyna.")
    head, outputs = value(), spaces.action.size * (1 if isinstance(spaces.action, Discrete) else 2)
    nets = layers.MLP(mlp_layers, width, outputs, 0.01), layers.MLP(mlp_layers, width, head.size, 0)
    settings = horizon, trace_decay, entropy_weight, replay_weight, target_rate
    own = Dreamer(world, nets[0], nets[1], head, Descent(optimizer), *settings)
    return Agent(
        init=own.init,
        act=own.act,
        update=own.update,
        window=world.window,
        memory=own.memory,
        model=lambda state: (world, state.model),
    )
