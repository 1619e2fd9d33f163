"""Replay buffers on the device."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.data import sum_tree
from jaxrl.data.transitions import Transition
from jaxrl.errors import UserError
from jaxrl.ops import returns
from jaxrl.run.parts import Coefficient, Count, NonNegative, Positive, value_at

__all__ = ["prioritised", "uniform"]

_FARTHEST = 1000  # steps that a return to go looks ahead


class Sequences(NamedTuple):
    """A sample from replay.

    Attributes:
      steps: `[batch, time]` consecutive transitions.
      mask: `[batch, time]`; false once the episode, or the newest data, has been passed.
      weight: `[batch]`, which corrects for how they were drawn.
      start: `[batch]`, where each begins in the buffer.
      written: `[batch, time]`; like `mask`, but it stays true into the episodes that follow.
      return_to_go: `[batch]`, from the first step on, for an agent with a `return_discount`.
      steps_to_go: `[batch]`, what `return_to_go` would be if every reward were 1.
      label: `[batch, time]`, the expert's, under `Imitation`.
    """

    steps: Transition
    mask: jax.Array
    weight: jax.Array
    start: jax.Array
    written: Any = None
    return_to_go: Any = None
    steps_to_go: Any = None
    label: Any = None

    @property
    def from_start(self) -> jax.Array:
        """`[batch, time]`: the steps whose episode begins within their sequence."""
        return self.written & (self.steps.first.cumsum(axis=-1) > 0)

    @classmethod
    def of(cls, steps: Transition, written: Any, weight: Any, start: Any) -> "Sequences":
        """Works out the mask, for NumPy or JAX arrays."""
        later = np.arange(written.shape[-1]) > 0
        same_episode = (steps.first & later).cumsum(axis=-1) == 0
        return cls(steps, written & same_episode, weight, start, written)


class Buffer(NamedTuple):
    """A ring of `[row * copy]` transitions, in which a row is one step of every copy."""

    steps: Transition
    cursor: jax.Array
    size: jax.Array
    priorities: Any = ()


@dataclasses.dataclass(frozen=True)
class Uniform:
    capacity: int
    copies: int

    def init(self, rollout: Transition) -> Buffer:
        """An empty buffer for `[time, copy]` rollouts shaped like this one."""
        if self.capacity < rollout.reward.size:
            raise UserError(
                f"config.replay.capacity must hold a whole rollout of {rollout.reward.size} steps."
            )
        steps = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape[2:]), x.dtype), rollout)
        return Buffer(steps, jnp.zeros((), int), jnp.zeros((), int))

    def add(self, buffer: Buffer, rollout: Transition, key: Any = None) -> Buffer:
        chex.assert_shape(rollout.reward, (None, self.copies))
        index = self._next(buffer, count := rollout.reward.size)

        def write(old: jax.Array, new: jax.Array) -> jax.Array:
            return old.at[index].set(new.reshape(count, *old.shape[1:]), unique_indices=True)

        return buffer._replace(
            steps=jax.tree.map(write, buffer.steps, rollout),
            cursor=(buffer.cursor + count) % self.capacity,
            size=jnp.minimum(buffer.size + count, self.capacity),
        )

    def sample(
        self, buffer: Buffer, key: jax.Array, batch: int, length: int, step: Any
    ) -> Sequences:
        index = jax.random.randint(key, (batch,), 0, buffer.size)
        return self._read(buffer, index, length, jnp.ones(batch))

    def observe(self, buffer: Buffer, index: jax.Array, error: jax.Array) -> Buffer:
        """Hears the `[batch]` errors that the agent made on a sample."""
        return buffer

    def metrics(self, buffer: Buffer) -> dict[str, jax.Array]:
        """To log after each rollout."""
        return {}

    def with_returns(self, buffer: Buffer, sample: Sequences, discount: float) -> Sequences:
        """Adds `return_to_go`, which is minus infinity while an episode is under way.

        An episode that was cut short is taken to go on earning its last reward.
        """
        length = min(int(5 / (1 - discount)), _FARTHEST, self.capacity // self.copies)
        steps, mask, *_ = self._read(buffer, sample.start, length, sample.weight)

        def to_go(reward: jax.Array) -> jax.Array:
            total, factor, last = returns.n_step(reward, steps.terminated, mask, discount=discount)
            return total + factor * reward[jnp.arange(len(reward)), last] / (1 - discount)

        known = (steps.last & mask).any(axis=1) | mask[:, -1]
        return sample._replace(
            return_to_go=jnp.where(known, to_go(steps.reward), -jnp.inf),
            steps_to_go=to_go(jnp.ones_like(steps.reward)),
        )

    def _next(self, buffer: Buffer, count: int) -> jax.Array:
        return (buffer.cursor + jnp.arange(count)) % self.capacity

    def _read(self, buffer: Buffer, index: jax.Array, length: int, weight: jax.Array) -> Sequences:
        ahead = jnp.arange(length) * self.copies
        steps = jax.tree.map(lambda x: x[(index[:, None] + ahead) % self.capacity], buffer.steps)
        written = ahead <= (buffer.cursor - 1 - index[:, None]) % self.capacity
        return Sequences.of(steps, written, weight, index)


@dataclasses.dataclass(frozen=True)
class Prioritised(Uniform):
    """Its `priorities` are a sum tree, and the highest priority so far."""

    alpha: float
    beta: Any
    epsilon: float

    def init(self, rollout: Transition) -> Buffer:
        return (
            super().init(rollout)._replace(priorities=(sum_tree.empty(self.capacity), jnp.ones(())))
        )

    def add(self, buffer: Buffer, rollout: Transition, key: Any = None) -> Buffer:
        tree, highest = buffer.priorities
        index = self._next(buffer, rollout.reward.size)
        tree = sum_tree.assign(tree, index, jnp.full(index.shape, highest))
        return super().add(buffer, rollout)._replace(priorities=(tree, highest))

    def sample(
        self, buffer: Buffer, key: jax.Array, batch: int, length: int, step: Any
    ) -> Sequences:
        index, priority = sum_tree.draw(buffer.priorities[0], key, batch)
        weight = (priority.min() / priority) ** value_at(self.beta, step)
        return self._read(buffer, index, length, weight)

    def observe(self, buffer: Buffer, index: jax.Array, error: jax.Array) -> Buffer:
        tree, highest = buffer.priorities
        error = jnp.where(jnp.isfinite(error), error, 0)  # such a transition teaches nothing
        priority = (jnp.abs(error) + self.epsilon) ** self.alpha
        updated = sum_tree.assign(tree, index, priority), jnp.maximum(highest, priority.max())
        return buffer._replace(priorities=updated)


def uniform(copies: int, *, capacity: Count = 100_000) -> Uniform:
    """Draws evenly from the latest `capacity` transitions."""
    return Uniform(_whole_rows(capacity, copies), copies)


def prioritised(
    copies: int,
    *,
    capacity: Count = 100_000,
    alpha: NonNegative = 0.6,
    beta: Coefficient = 0.4,
    epsilon: Positive = 1e-6,
) -> Prioritised:
    """Draws by `(|error| + epsilon) ** alpha`, and new transitions by the highest such priority.

    Losses are weighted by `probability ** -beta`, over the largest weight in the batch.
    """
    return Prioritised(_whole_rows(capacity, copies), copies, alpha, beta, epsilon)


def _whole_rows(capacity: int, copies: int) -> int:
    if capacity > 2**30:
        raise UserError(f"config.replay.capacity must be at most {2**30}.")
    return -(-capacity // copies) * copies
