"""What a world model is."""

import abc
import dataclasses
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.data.replay import Sequences
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Spaces
from jaxrl.run.parts import Function, Slot

ModelPart = Annotated[Function, Slot("jaxrl.models.world_models", inputs=("spaces",))]
ENDLESS = 2**31 - 1  # steps


@dataclasses.dataclass(frozen=True)
class WorldModel(abc.ABC):
    """An environment that is learned. Its `params` are all that it has learned.

    As in an environment, `step` and `observe` see one episode, with no batch axis. Observations are
    float32, and actions are in the agent's units. Unless `blank` and `observe` are overridden, the
    state is the observation.
    """

    spaces: Spaces

    @property
    def window(self) -> int:
        """The length of the sequences that it learns from."""
        return 1

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """Its first `params`."""

    @abc.abstractmethod
    def update(
        self, params: Any, sample: Sequences, key: jax.Array, step: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        """New `params` and metrics, from `[batch, window]` steps. `step` is for schedules."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        """Predicts what `Environment.step` would return."""

    def blank(self) -> Any:
        """The state before an episode's first observation."""
        return jnp.zeros(self.spaces.observation.shape)

    def observe(
        self, key: Any, state: Any, action: jax.Array, observation: jax.Array, params: Any
    ) -> Any:
        """The state once `action` has really led to `observation`. `key` may be None.

        The action is a vector: one-hot if discrete, and zeros at an episode's start.
        """
        return observation

    def describe(self, params: Any) -> str | None:
        """What it has learned, if a person could read that."""
        return None

    def begin(self, key: Any, observation: jax.Array, params: Any) -> Any:
        """The state of an episode that starts with `observation`."""
        nothing = jnp.zeros(self.spaces.action.size)
        return self.observe(key, self.blank(), nothing, observation, params)

    def environment(
        self, params: Any, starts: jax.Array, *, max_steps: int = ENDLESS
    ) -> Environment:
        """The model as an environment, whose episodes begin at one of the observations `starts`."""

        def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
            choosing, observing = jax.random.split(key)
            observation = jax.random.choice(choosing, starts)
            return self.begin(observing, observation, params), observation

        return Environment(
            observation_space=Box(-np.inf, np.inf, self.spaces.observation.shape),
            action_space=self.spaces.action.of_agent,
            reset=reset,
            step=self.step,
            max_steps=max_steps,
            params=params,
        )


class Flat(NamedTuple):
    """`[batch, ...]` transitions as vectors, for a model with no memory."""

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    reached: jax.Array

    @classmethod
    def of(cls, sample: Sequences, spaces: Spaces) -> "Flat":
        steps = jax.tree.map(lambda x: x[:, 0], sample.steps)
        seen, reached = (x.reshape(len(x), -1) for x in (steps.observation, steps.next_observation))
        return cls(
            seen, spaces.action.vector(steps.action), steps.reward, steps.terminated, reached
        )


class Extent(NamedTuple):
    """The least and greatest values so far. Predictions are held near them, or they run away."""

    low: jax.Array
    high: jax.Array

    @classmethod
    def empty(cls, size: int) -> "Extent":
        return cls(jnp.full(size, 1e30), jnp.full(size, -1e30))  # a checkpoint must be finite

    def add(self, values: jax.Array, where: Any = True) -> "Extent":
        """`values` is `[batch, size]`."""
        counts = where & jnp.isfinite(values)
        return Extent(
            jnp.minimum(self.low, jnp.where(counts, values, jnp.inf).min(axis=0)),
            jnp.maximum(self.high, jnp.where(counts, values, -jnp.inf).max(axis=0)),
        )

    def clip(self, values: jax.Array, margin: float = 0.1) -> jax.Array:
        """To within `margin` of its width, once it has any."""
        room = margin * (self.high - self.low)
        return jnp.where(room >= 0, jnp.clip(values, self.low - room, self.high + room), values)
