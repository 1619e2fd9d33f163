"""Streaming Deep Reinforcement Learning Finally Works, arXiv 2410.14606.

Each step is learned from once, as it happens: no replay, no batch and no target network.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.control.agent import Agent, Clock, Rollout, epsilon_greedy, require_actions
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Fraction, NonNegative, Positive, value_at

__all__ = ["obgd", "sparse", "stream_ac", "stream_q"]


class _Bounded(NamedTuple):
    slowed: jax.Array  # whether the latest step was


def obgd(learning_rate: float = 1.0, *, kappa: Positive = 2.0) -> optax.GradientTransformation:
    """Gradient descent, slowed so that a step cannot overshoot its own target.

    The gradient is `-error * trace`, and `update` takes both by name. Without them the error is 1.
    """

    def update(grads: Any, state: Any, params: Any = None, **extras: Any) -> tuple[Any, Any]:
        size = optax.tree.norm(extras.get("trace", grads), ord=1)
        bound = learning_rate * kappa * jnp.maximum(abs(extras.get("error", 1)), 1) * size
        return optax.tree.scale(-learning_rate / jnp.maximum(bound, 1), grads), _Bounded(bound > 1)

    return optax.GradientTransformationExtraArgs(lambda _: _Bounded(jnp.array(False)), update)


class _Sparse(nn.Module):
    widths: tuple[int, ...]
    sparsity: float

    @nn.compact
    def __call__(self, x: jax.Array, *extras: jax.Array) -> jax.Array:
        x = jnp.concatenate([x.reshape(x.shape[0], -1), *extras], axis=1)
        for width in self.widths:
            x = nn.Dense(width, kernel_init=self._kernel)(x)
            x = nn.leaky_relu(nn.LayerNorm(1e-5, use_bias=False, use_scale=False)(x))
        return x

    def _kernel(self, key: jax.Array, shape: Any, dtype: Any = None) -> jax.Array:
        values, lots = jax.random.uniform(key, (2, *shape), minval=-1)
        kept = lots.argsort(axis=0) >= min(math.ceil(self.sparsity * shape[0]), shape[0] - 1)
        return kept * values * shape[0] ** -0.5


def sparse(*, widths: Sequence[Count] = (32, 32), sparsity: Fraction = 0.9) -> nn.Module:
    """A torso with plain LayerNorm. Each unit starts with few inputs, but never with none."""
    return _Sparse(tuple(widths), sparsity)


class _Traced(NamedTuple):
    learner: Trainable
    trace: Any

    @classmethod
    def start(cls, descent: Descent, weights: Any) -> "_Traced":
        return cls(descent.init(weights), optax.tree.zeros_like(weights))

    @property
    def slowed(self) -> jax.Array:
        return optax.tree.get(self.learner.optimizer, "slowed", False)

    def learn(
        self, descent: Descent, slope: Any, error: Any, decay: float, cut: Any, step: Any
    ) -> "_Traced":
        """The trace is `cut` only after this step has used it."""
        trace = optax.tree.add_scale(slope, decay, self.trace)
        grads = optax.tree.scale(-error, trace)
        learner = descent.apply(self.learner, grads, step, error=error, trace=trace)
        cut |= learner.skipped[1] > 0  # or one bad step would spoil the rest of its episode
        return _Traced(learner, jax.tree.map(lambda x: jnp.where(cut, 0, x), trace))


def stream_q(
    spaces: Spaces,
    *,
    torso: torsos.Torso = sparse,
    optimizer: Optimizer = obgd,
    discount: Fraction = 0.99,
    trace_decay: Fraction = 0.8,
    epsilon: Coefficient = 0.01,
) -> Agent:
    """Q(lambda), whose trace also ends after an action that was not the greedy one."""
    require_actions(spaces, "discrete", "Stream Q")
    net, descent = Net(torso(), spaces.action.size, scale=0.1), Descent(optimizer)

    def act(state: _Traced, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        values = net(state.learner.weights, observation)
        return memory, epsilon_greedy(values, value_at(epsilon, step), key)

    def update(state: _Traced, rollout: Rollout, key: jax.Array, clock: Clock) -> Any:
        def taken(weights: Any) -> tuple[jax.Array, jax.Array]:
            values = net(weights, now.observation[None])[0]
            return values[now.action], values.argmax()

        now, weights = _only(rollout), state.learner.weights
        (q, best), slope = jax.value_and_grad(taken, has_aux=True)(weights)
        error = _target(now, discount, net(weights, now.next_observation[None]).max()) - q
        cut = now.last | (best != now.action)
        state = state.learn(descent, slope, error, discount * trace_decay, cut, clock.step)
        return state, {"q": q, "td_error": abs(error), "slowed": state.slowed}

    return Agent(
        init=lambda key: _Traced.start(descent, net.init(key, spaces.observation.shape)),
        act=act,
        update=update,
    )


def stream_ac(
    spaces: Spaces,
    *,
    torso: torsos.Torso = sparse,
    optimizer: Optimizer = functools.partial(obgd, kappa=3.0),  # noqa: B008
    critic_optimizer: Optimizer = obgd,
    discount: Fraction = 0.99,
    trace_decay: Fraction = 0.8,
    entropy_weight: NonNegative = 0.01,
) -> Agent:
    """An actor and a critic, each with its own trace. Continuous actions are normal."""
    discrete, size = isinstance(spaces.action, Discrete), spaces.action.size
    nets = {"actor": Net(torso(), size * (2 - discrete), 0.1), "critic": Net(torso(), 1, 0.1)}
    descents = {"actor": Descent(optimizer), "critic": Descent(critic_optimizer)}

    def policy(weights: Any, observation: jax.Array) -> Categorical | Normal:
        outputs = nets["actor"](weights, observation)
        spread = jnp.log(jax.nn.softplus(outputs[:, size:]))
        return Categorical(outputs) if discrete else Normal(outputs[:, :size], spread)

    def init(key: jax.Array) -> dict[str, _Traced]:
        return {
            name: _Traced.start(descents[name], nets[name].init(own, spaces.observation.shape))
            for name, own in zip(nets, jax.random.split(key), strict=True)
        }

    def act(state: Any, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        own = policy(state["actor"].learner.weights, observation)
        return memory, own.mode() if key is None else own.sample(key)

    def update(state: dict[str, _Traced], rollout: Rollout, key: jax.Array, clock: Clock) -> Any:
        def value(weights: Any, observation: jax.Array) -> jax.Array:
            return nets["critic"](weights, observation[None])[0, 0]

        def favour(weights: Any) -> jax.Array:
            own = policy(weights, now.observation[None])
            bonus = entropy_weight * jnp.sign(error) * own.entropy()
            return (own.logprob(now.action[None]) + bonus)[0]

        now, critic = _only(rollout), state["critic"].learner.weights
        here, slope = jax.value_and_grad(value)(critic, now.observation)
        error = _target(now, discount, value(critic, now.next_observation)) - here
        slopes = {"critic": slope, "actor": jax.grad(favour)(state["actor"].learner.weights)}
        rest = error, discount * trace_decay, now.last, clock.step
        new = {name: own.learn(descents[name], slopes[name], *rest) for name, own in state.items()}
        return new, {"value": here, "td_error": abs(error), "slowed": new["critic"].slowed}

    return Agent(init=init, act=act, update=update)


def _only(rollout: Rollout) -> Transition:
    if rollout.steps.reward.shape != (1, 1):
        raise UserError("A streaming agent needs config.num_envs=1 and config.rollout_length=1.")
    return jax.tree.map(lambda x: x[0, 0], rollout.steps)


def _target(now: Transition, discount: float, onward: jax.Array) -> jax.Array:
    return now.reward + discount * jnp.where(now.terminated, 0, onward)
