"""Parts of a temporal-difference target."""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.data.replay import Sequences
from jaxrl.ops import returns
from jaxrl.run.parts import Count, Fraction, Function, Slot

__all__ = ["double_q", "max_q", "n_step", "separate"]

Returns = Annotated[Function, Slot(__name__, only=("n_step",))]
StreamPart = Annotated[Function, Slot(__name__, only=("separate",))]
Bootstrap = Annotated[
    Function, Slot(__name__, only=("double_q", "max_q"), inputs=("online", "target"))
]


class Backup(NamedTuple):
    """`[batch]`: the value of `action` should be `reward + discount * value(next_observation)`."""

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_observation: jax.Array


@dataclasses.dataclass(frozen=True)
class NStep:
    window: int
    discount: float

    def __call__(self, sample: Sequences) -> Backup:
        steps = sample.steps
        reward, discount, last = returns.n_step(
            steps.reward, steps.terminated, sample.mask, discount=self.discount
        )
        reached = steps.next_observation[jnp.arange(len(last)), last]
        return Backup(steps.observation[:, 0], steps.action[:, 0], reward, discount, reached)


def n_step(*, n: Count = 1, discount: Fraction = 0.99) -> NStep:
    """Sums `n` rewards before bootstrapping, or fewer at an episode's end."""
    return NStep(n, discount)


class Stream(NamedTuple):
    discount: float
    episodic: bool


def separate(*, discount: Fraction = 0.99) -> Stream:
    """Values a second reward apart from the first. Its return runs on into the next episode."""
    return Stream(discount, episodic=False)


def max_q(online: jax.Array, target: jax.Array) -> jax.Array:
    """`[batch]` from `[batch, action]` values: the target network's highest."""
    return target.max(axis=1)


def double_q(online: jax.Array, target: jax.Array) -> jax.Array:
    """The target network's value of the online network's best action."""
    return jnp.take_along_axis(target, online.argmax(axis=1)[:, None], axis=1)[:, 0]
