"""What an agent is."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError

T = TypeVar("T")
_FITTING = {
    "discrete": "control/ppo, control/dqn and control/dreamer, or offline control/iql",
    "continuous": "control/ppo, control/sac, control/td3 and control/dreamer",
    "unbounded continuous": "control/ppo",
}


class Clock(NamedTuple):
    """`step` is the environment steps so far, as a float; `update` numbers updates from replay."""

    step: jax.Array
    update: jax.Array

    def every(self, period: int, fn: Callable[[T], T], value: T) -> T:
        """`fn(value)` on one update in `period`, and `value` on the others."""
        if period == 1:
            return fn(value)
        return jax.lax.cond(self.update % period == 0, fn, lambda same: same, value)


class Rollout(NamedTuple):
    """`[time, copy]` transitions, and the agent's memory before them.

    `bonus` is a second reward, for an agent that `values_bonus`. `label` is the collector's own.
    """

    steps: Transition
    memory: Any
    bonus: Any = None
    label: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """Three pure functions. Observations reach them as float32, already normalised.

    An agent's part makes one from the environment's `Spaces`.

    Attributes:
      init: `(key) -> state`.
      act: `(state, memory, observation, key, step) -> (memory, action)`, for a batch. With `key`
        None it does not explore. Continuous actions are flat, with bounds of -1 and 1.
      update: `(state, data, key, clock) -> (state, metrics)`, with a `Clock`. Metrics are
        averaged for the log, and a `[batch]` one named `td_error` sets the priorities of replay.
      window: None to learn from each `Rollout`, or the length of `Sequences` to get from replay.
      memory: `(batch) ->` what `act` remembers when an episode begins.
      model: `(state) -> (WorldModel, its params)`, if it learns one. Evaluation then tests that.
      return_discount: if set, sequences come with their `return_to_go` at this discount.
      value_error: `(state, rollout) -> [time, copy]` absolute errors, for a curriculum.
      values_bonus: whether it values a rollout's `bonus` apart from its rewards.
    """

    init: Callable[[jax.Array], Any]
    act: Callable[..., tuple[Any, jax.Array]]
    update: Callable[..., tuple[Any, dict[str, jax.Array]]]
    window: int | None = None
    memory: Callable[[int], Any] = lambda batch: ()
    model: Callable[[Any], tuple[Any, Any]] | None = None
    return_discount: float | None = None
    value_error: Callable[[Any, Rollout], jax.Array] | None = None
    values_bonus: bool = False

    def within(self, own: Callable[[Any], Any]) -> "Agent":
        """For a wrapper, in whose state `own` finds this one's. Replace its `init` and `update`."""

        def lifted(fn: Any) -> Any:
            return fn and (lambda state, *rest: fn(own(state), *rest))

        reading = {name: lifted(getattr(self, name)) for name in ("act", "model", "value_error")}
        return dataclasses.replace(self, **reading, values_bonus=False)


def epsilon_greedy(values: jax.Array, epsilon: Any, key: jax.Array | None) -> jax.Array:
    """`[batch]` actions from `[batch, action]` values."""
    best = values.argmax(axis=1)
    if key is None:
        return best
    coin, die = jax.random.split(key)
    explore = jax.random.uniform(coin, best.shape) < epsilon
    return jnp.where(explore, jax.random.randint(die, best.shape, 0, values.shape[1]), best)


def require_actions(spaces: Spaces, kind: str, agent: str) -> None:
    if (found := str(spaces.action)) != kind:
        raise UserError(
            f"{agent} needs {kind} actions, but this environment's are {found}. "
            f"These fit: {_FITTING[found]}."
        )
