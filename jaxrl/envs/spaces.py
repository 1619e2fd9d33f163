"""What an environment shows and accepts."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.errors import UserError


@dataclasses.dataclass(frozen=True)
class Discrete:
    """`size` integers from `start` on. Agents count them from 0."""

    size: int
    start: int = dataclasses.field(default=0, kw_only=True)

    def __str__(self) -> str:
        return "discrete"

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        """`[count]` uniform actions."""
        return jax.random.randint(key, (count,), 0, self.size)

    def from_agent(self, action: jax.Array) -> jax.Array:
        return action + self.start

    def to_agent(self, action: Any) -> Any:
        return (action - self.start).astype(np.int32)

    def vector(self, action: jax.Array) -> jax.Array:
        """`[..., size]`: an agent's action, as a network takes it."""
        return jax.nn.one_hot(action, self.size)

    @property
    def of_agent(self) -> "Discrete":
        """This space in the agent's units."""
        return Discrete(self.size)


class Box:
    """Arrays between `low` and `high`, which broadcast to `shape` and may be infinite.

    Agents act in a flat vector from -1 to 1, and only `from_agent` knows the real bounds. So
    acting, warm-up, replay and targets cannot disagree on them.
    """

    def __init__(
        self,
        low: ArrayLike | list[float],
        high: ArrayLike | list[float],
        shape: tuple[int, ...] | None = None,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self.shape = (
            np.broadcast_shapes(np.shape(low), np.shape(high)) if shape is None else tuple(shape)
        )
        self.low, self.high = (
            np.broadcast_to(np.asarray(x, np.float32), self.shape) for x in (low, high)
        )
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
        self.size = self.low.size
        if not (self.low <= self.high).all():
            raise UserError(f"A Box needs low <= high, not {low} and {high}.")
        self._finite = np.isfinite(self.low) & np.isfinite(self.high)

    def __str__(self) -> str:
        return "continuous" if self._finite.all() else "unbounded continuous"

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        """`[count, size]` uniform actions, in the agent's units."""
        return jax.random.uniform(key, (count, self.size), minval=-1, maxval=1)

    def from_agent(self, action: jax.Array) -> jax.Array:
        """`[..., *shape]` within the bounds, from `[..., size]`. Unbounded axes are not scaled."""
        (middle, reach), shaped = self._scale, action.reshape(*action.shape[:-1], *self.shape)
        return jnp.clip(middle + reach * shaped, self.low, self.high)

    def to_agent(self, action: Any) -> Any:
        """Undoes `from_agent`, for `[step, *shape]` stored actions."""
        middle, reach = self._scale
        scaled = (action - middle) / np.where(reach > 0, reach, 1)
        return scaled.reshape(len(action), self.size).astype(np.float32)

    def vector(self, action: jax.Array) -> jax.Array:
        """`[..., size]`: an agent's action as the environment would take it, but not scaled."""
        return self.of_agent.from_agent(action)

    @property
    def of_agent(self) -> "Box":
        """This space in the agent's units."""
        low, high = np.where(self._finite, -1, self.low), np.where(self._finite, 1, self.high)
        return Box(low.ravel(), high.ravel())

    @property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.where(self._finite, self.low, -1), np.where(self._finite, self.high, 1)
        return (high + low) / 2, (high - low) / 2


@dataclasses.dataclass(frozen=True)
class Spaces:
    """All that an agent is told about its environment."""

    observation: Box
    action: Discrete | Box

    def require(self, other: "Spaces", name: str, other_name: str) -> None:
        """That one agent could act in both."""
        if str(self) != str(other):
            raise UserError(f"{other_name} has {other}, but {name} has {self}.")

    def __str__(self) -> str:
        seen, space = self.observation, self.action
        actions = f"{space.low} to {space.high}" if isinstance(space, Box) else repr(space)
        return f"{seen.dtype}{list(seen.shape)} observations and actions {actions}"
