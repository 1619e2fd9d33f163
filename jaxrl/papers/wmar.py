"""Augmenting Replay in World Models for Continual RL, arXiv 2401.16650.

Half of replay holds the latest steps, and half an even sample of chunks from the whole run. A chunk
draws its lot as it begins, not as it ends, so each step is written once, as it arrives.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.data import replay
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.errors import UserError
from jaxrl.run.parts import Count

__all__ = ["augmented"]


class _Reservoir(NamedTuple):
    """`steps` is `[slot, time]`. Each copy writes to its `place`, unless that is past the slots."""

    steps: Transition
    lot: jax.Array
    filled: jax.Array
    began: jax.Array
    place: jax.Array
    rows: jax.Array


class _Buffers(NamedTuple):
    recent: replay.Buffer
    kept: _Reservoir
    priorities: Any = ()


@dataclasses.dataclass(frozen=True)
class _Augmented:
    queue: replay.Uniform
    slots: int
    chunk: int

    def init(self, rollout: Transition) -> _Buffers:
        shape, none = (self.slots, self.chunk), jnp.zeros(self.slots, int)
        steps = jax.tree.map(lambda x: jnp.zeros((*shape, *x.shape[2:]), x.dtype), rollout)
        place, lot = jnp.zeros(self.queue.copies, int), jnp.full(self.slots, -1.0, jnp.float32)
        kept = _Reservoir(steps, lot, none, none, place, jnp.zeros((), int))
        return _Buffers(self.queue.init(rollout), kept)

    def add(self, buffer: _Buffers, rollout: Transition, key: jax.Array) -> _Buffers:
        def write(kept: _Reservoir, row: Any) -> tuple[_Reservoir, None]:
            time = kept.rows % self.chunk
            new = self._admit(bare := kept._replace(steps=None), row[1])  # type: ignore[arg-type]
            new = optax.tree.where(time == 0, new, bare)
            steps = jax.tree.map(
                lambda old, x: old.at[new.place, time].set(x, mode="drop"), kept.steps, row[0]
            )
            filled = new.filled.at[new.place].set(time + 1, mode="drop")
            return new._replace(steps=steps, filled=filled, rows=kept.rows + 1), None

        rows = rollout, jax.random.split(key, len(rollout.reward))
        return _Buffers(
            self.queue.add(buffer.recent, rollout), jax.lax.scan(write, buffer.kept, rows)[0]
        )

    def sample(
        self, buffer: _Buffers, key: jax.Array, batch: int, length: int, step: Any
    ) -> Sequences:
        if length > self.chunk:
            raise UserError(f"config.replay.chunk must hold a sequence of {length} steps.")
        kept, keys = buffer.kept, jax.random.split(key, 4)
        slot = jax.random.choice(keys[0], self.slots, (batch,), p=kept.filled / kept.filled.sum())
        start = jax.random.randint(keys[1], (batch,), 0, kept.filled[slot] - length + 1)
        time = start[:, None] + jnp.arange(length)
        steps = jax.tree.map(lambda x: x[slot[:, None], time], kept.steps)
        place = self.queue.capacity + slot * self.chunk + start
        old = Sequences.of(steps, time < kept.filled[slot, None], jnp.ones(batch), place)
        new = self.queue.sample(buffer.recent, keys[2], batch, length, step)
        return optax.tree.where(jax.random.bernoulli(keys[3]), old, new)

    def metrics(self, buffer: _Buffers) -> dict[str, jax.Array]:
        """The share of the reservoir that a queue as large as both halves would have lost."""
        kept, remembered = buffer.kept, 2 * self.queue.capacity // self.queue.copies
        return {"long_remembered": kept.began + self.chunk <= kept.rows - remembered}

    def with_returns(self, buffer: _Buffers, sample: Sequences, discount: float) -> Sequences:
        raise UserError("This agent needs whole returns, which a replay of chunks does not hold.")

    def _admit(self, kept: _Reservoir, key: jax.Array) -> _Reservoir:
        """The highest new lot meets the lowest old one, and so on, which keeps the highest."""
        lot = jax.random.uniform(key, (self.queue.copies,))
        rival = jax.lax.top_k(-kept.lot, len(lot))[1][jnp.argsort(jnp.argsort(-lot))]
        place = jnp.where(lot > kept.lot[rival], rival, self.slots)
        began = kept.began.at[place].set(kept.rows, mode="drop")
        return kept._replace(lot=kept.lot.at[place].set(lot, mode="drop"), began=began, place=place)


def augmented(copies: int, *, capacity: Count = 2**19, chunk: Count = 512) -> _Augmented:
    """A replay of `capacity` steps in all. A fair coin says which half each batch comes from."""
    if (slots := capacity // 2 // chunk) < copies:
        raise UserError(f"Half of config.replay.capacity must hold {copies} chunks of {chunk}.")
    return _Augmented(replay.uniform(copies, capacity=capacity // 2), slots, chunk)
