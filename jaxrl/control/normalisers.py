"""Running statistics that rescale what an agent sees. Replay holds raw values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.ops import returns
from jaxrl.ops.moments import Moments
from jaxrl.run.parts import Fraction, Positive

__all__ = ["observations", "rescaled_rewards", "rewards"]

_EPSILON = 1e-8


class Normaliser:
    """Changes nothing, until its methods are overridden. Rollouts are `[time, copy]`."""

    def init(self, rollout: Transition) -> Any:
        return ()

    def update(self, state: Any, rollout: Transition) -> Any:
        return state

    def observation(self, state: Any, observation: jax.Array) -> jax.Array:
        return observation

    def reward(self, state: Any, reward: jax.Array) -> jax.Array:
        return reward


@dataclasses.dataclass(frozen=True)
class _Observations(Normaliser):
    clip: float

    def init(self, rollout: Transition) -> Moments:
        return Moments.empty(rollout.observation.shape[2:])

    def update(self, state: Moments, rollout: Transition) -> Moments:
        return state.add(jax.lax.collapse(rollout.observation, 0, 2))

    def observation(self, state: Moments, observation: jax.Array) -> jax.Array:
        scaled = (observation - state.mean) * jax.lax.rsqrt(state.variance + _EPSILON)
        return jnp.clip(scaled, -self.clip, self.clip)


@dataclasses.dataclass(frozen=True)
class _Rewards(Normaliser):
    discount: float
    clip: float

    def init(self, rollout: Transition) -> dict[str, Any]:
        return {"moments": Moments.empty(()), "running": jnp.zeros(rollout.reward.shape[1])}

    def update(self, state: dict[str, Any], rollout: Transition) -> dict[str, Any]:
        kept = jnp.where(rollout.first, 0.0, self.discount)
        reward = rollout.reward.at[0].add(kept[0] * state["running"])
        so_far = returns.reward_to_go(reward[::-1].T, kept[::-1].T)  # with time reversed
        return {"moments": state["moments"].add(so_far.ravel()), "running": so_far[:, 0]}

    def reward(self, state: dict[str, Any], reward: jax.Array) -> jax.Array:
        scaled = reward * jax.lax.rsqrt(state["moments"].variance + _EPSILON)
        return jnp.clip(scaled, -self.clip, self.clip)


@dataclasses.dataclass(frozen=True)
class _Rescaled(Normaliser):
    scale: float
    shift: float

    def reward(self, state: Any, reward: jax.Array) -> jax.Array:
        return self.scale * reward + self.shift


def observations(*, clip: Positive = 10.0) -> Normaliser:
    """Gives each entry of an observation mean 0 and deviation 1."""
    return _Observations(clip)


def rewards(*, discount: Fraction = 0.99, clip: Positive = 10.0) -> Normaliser:
    """Divides rewards by the deviation of their discounted sum so far in an episode."""
    return _Rewards(discount, clip)


def rescaled_rewards(*, scale: Positive = 1.0, shift: float = 0.0) -> Normaliser:
    """The agent learns from `scale * reward + shift`."""
    return _Rescaled(scale, shift)


@dataclasses.dataclass(frozen=True)
class Normalisers:
    """Several in turn, after making observations float32, and bytes run from 0 to 1."""

    named: Mapping[str, Normaliser]

    def init(self, rollout: Transition) -> dict[str, Any]:
        return {name: one.init(rollout) for name, one in self.named.items()}

    def update(self, state: dict[str, Any], rollout: Transition) -> dict[str, Any]:
        floats = Normalisers({}).transitions({}, rollout)
        new = {name: one.update(state[name], floats) for name, one in self.named.items()}
        # One bad observation or reward would otherwise spoil the statistics for good.
        finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(new)]).all()
        return jax.tree.map(lambda a, b: jnp.where(finite, a, b), new, state)

    def observation(self, state: dict[str, Any], observation: jax.Array) -> jax.Array:
        observation = observation / 255 if observation.dtype == jnp.uint8 else observation
        observation = observation.astype(jnp.float32)
        for name, one in self.named.items():
            observation = one.observation(state[name], observation)
        return observation

    def reward(self, state: dict[str, Any], reward: jax.Array) -> jax.Array:
        for name, one in self.named.items():
            reward = one.reward(state[name], reward)
        return reward

    def transitions(self, state: dict[str, Any], steps: Transition) -> Transition:
        return steps._replace(
            observation=self.observation(state, steps.observation),
            reward=self.reward(state, steps.reward),
            next_observation=self.observation(state, steps.next_observation),
        )

    def sequences(self, state: dict[str, Any], sample: Sequences) -> Sequences:
        """A return to go is rescaled as the steady reward that would earn it."""
        if (to_go := sample.return_to_go) is not None:
            steady = self.reward(state, to_go / sample.steps_to_go)
            to_go = jnp.where(jnp.isfinite(to_go), steady * sample.steps_to_go, to_go)
        return sample._replace(steps=self.transitions(state, sample.steps), return_to_go=to_go)
