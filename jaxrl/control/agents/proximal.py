"""Proximal Policy Optimization, arXiv 1707.06347, with GAE, arXiv 1506.02438."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.control import minibatching, targets
from jaxrl.control.agent import Agent, Clock, Rollout
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos, value_heads
from jaxrl.models.nets import Net
from jaxrl.ops import divergences, reducer, returns, surrogates
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Fraction, Positive, value_at

_ADAM = functools.partial(optax.adam, learning_rate=3e-4, eps=1e-5)


class _Lesson(NamedTuple):
    """`[time, sequence]`, and for `target` also `[stream]`."""

    observation: jax.Array
    first: jax.Array
    action: jax.Array
    old_logprob: jax.Array
    advantage: jax.Array
    target: jax.Array


def ppo(
    spaces: Spaces,
    *,
    torso: torsos.Torso = torsos.mlp,
    value: value_heads.Value = value_heads.squared_error,
    optimizer: Optimizer = _ADAM,
    max_grad_norm: Positive | None = 0.5,
    epochs: Count = 4,
    minibatches: Count = 4,
    discount: Fraction = 0.99,
    trace_decay: Fraction = 0.95,
    clip: Coefficient = 0.2,
    value_weight: Coefficient = 0.25,
    entropy_weight: Coefficient = 0.0,
    initial_std: Positive = 1.0,
    whiten: bool = True,
    bonus: targets.StreamPart | None = None,
) -> Agent:
    """The actor and the critic each have a `torso`. `whiten` standardises a minibatch's advantages.

    Continuous actions are normal, with a learned deviation that does not depend on the observation.
    With `bonus`, the critic also values a second reward, and the two advantages are summed.
    """
    head, descent = value(), Descent(optimizer, max_grad_norm)
    streams = [targets.Stream(discount, episodic=True), *([bonus()] if bonus else [])]
    actor = Net(torso(), spaces.action.size, scale=0.01)
    critic = Net(torso(), len(streams) * head.size)
    discrete = isinstance(spaces.action, Discrete)

    def distribution(weights: Any, outputs: jax.Array) -> Categorical | Normal:
        return Categorical(outputs) if discrete else Normal(outputs, weights["log_std"])

    def init(key: jax.Array) -> Trainable:
        keys, shape = jax.random.split(key), spaces.observation.shape
        weights: Any = {"actor": actor.init(keys[0], shape), "critic": critic.init(keys[1], shape)}
        if not discrete:
            weights["log_std"] = jnp.log(jnp.full(spaces.action.size, initial_std, jnp.float32))
        return descent.init(weights)

    def act(state: Trainable, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        acting, outputs = actor.step(state.weights["actor"], memory[0], observation)
        judging, _ = critic.step(state.weights["critic"], memory[1], observation)
        policy = distribution(state.weights, outputs)
        return (acting, judging), policy.mode() if key is None else policy.sample(key)

    def by_stream(outputs: jax.Array) -> jax.Array:
        return outputs.reshape(*outputs.shape[:2], len(streams), head.size)

    def judge(weights: Any, rollout: Rollout, rewards: Sequence[jax.Array]) -> tuple[Any, Any]:
        """`[time, copy, stream]` advantages and values, for the first streams' `rewards`."""
        steps, each = rollout.steps, []
        seen = rollout.memory[1], steps.observation, steps.first, steps.next_observation
        values, ahead = (
            head.mean(by_stream(x)) for x in critic.unroll_ahead(weights["critic"], *seen)
        )
        for index, (stream, reward) in enumerate(zip(streams, rewards, strict=False)):
            here, onward = values[..., index], ahead[..., index]
            ends = [steps.terminated, steps.truncated]
            if not stream.episodic:
                onward, ends = onward.at[:-1].set(here[1:]), [jnp.zeros_like(steps.first)] * 2
            columns = (column.T for column in (reward, here, onward, *ends))
            options: Any = {"discount": stream.discount, "trace_decay": trace_decay}
            each.append(returns.generalised_advantages(*columns, **options).T)
        return jnp.stack(each, axis=2), values

    def prepare(weights: Any, rollout: Rollout) -> _Lesson:
        if bonus and rollout.bonus is None:
            raise UserError(
                "PPO has a `bonus` stream, but nothing pays one. Use it in rnd.curious."
            )
        steps, seen = rollout.steps, (rollout.steps.observation, rollout.steps.first)
        advantages, values = judge(weights, rollout, [steps.reward, rollout.bonus])
        policy = distribution(weights, actor.unroll(weights["actor"], rollout.memory[0], *seen)[1])
        old = policy.logprob(steps.action)
        return _Lesson(*seen, steps.action, old, advantages.sum(axis=2), advantages + values)

    def value_error(state: Trainable, rollout: Rollout) -> jax.Array:
        return abs(judge(state.weights, rollout, [rollout.steps.reward])[0][..., 0])

    def loss(weights: Any, memory: Any, lesson: _Lesson, step: jax.Array) -> Any:
        seen = lesson.observation, lesson.first
        policy = distribution(weights, actor.unroll(weights["actor"], memory[0], *seen)[1])
        outputs = by_stream(critic.unroll(weights["critic"], memory[1], *seen)[1])
        log_ratio, advantage = policy.logprob(lesson.action) - lesson.old_logprob, lesson.advantage
        if whiten:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-6)
        limit = value_at(clip, step)
        surrogate, cut = surrogates.clipped(log_ratio, advantage, low=limit, high=limit)
        return reducer.reduce_whole(
            policy_loss=(surrogate, 1.0),
            value_loss=(
                head.loss(outputs, lesson.target).sum(axis=2),
                value_at(value_weight, step),
            ),
            entropy=(policy.entropy(), -value_at(entropy_weight, step)),
            clip_fraction=(cut, None),
            kl=(divergences.k3(-log_ratio), None),
        )

    def update(state: Trainable, rollout: Rollout, key: jax.Array, clock: Clock) -> Any:
        def descend(state: Trainable, memory: Any, lesson: _Lesson) -> Any:
            return descent.minimise(
                state, lambda w: loss(w, memory, lesson, clock.step), clock.step
            )

        lesson = prepare(state.weights, rollout)
        return minibatching.passes(descend, state, rollout.memory, lesson, key, epochs, minibatches)

    return Agent(
        init=init,
        act=act,
        update=update,
        memory=lambda n: (actor.memory(n), critic.memory(n)),
        value_error=value_error,
        values_bonus=bool(bonus),
    )
