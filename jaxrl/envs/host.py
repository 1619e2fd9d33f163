"""Gymnasium environments, which step on the host, called from within the compiled loop.

Their insides cannot be saved. But every episode is seeded, so a resumed run gets back to where it
was by repeating that episode's actions.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from jaxrl.envs.spaces import Box, Discrete
from jaxrl.envs.vector import Position, Result
from jaxrl.errors import UserError

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HostEnvironment:
    """`make(render_mode)` gives one Gymnasium environment with a time limit and these spaces."""

    observation_space: Box
    action_space: Discrete | Box
    make: Callable[[str | None], Any]

    def film(self, policy: Callable[[Any], Any], seed: int) -> Iterator[np.ndarray]:
        """The pictures of one episode."""
        with self.make("rgb_array") as env:
            (observation, _), over = env.reset(seed=seed), False
            yield _picture(env)
            while not over:
                observation, _, *ends, _ = env.step(policy(observation))
                over = any(ends)
                yield _picture(env)


def _picture(env: Any) -> np.ndarray:
    try:
        picture = env.render()
    except Exception as error:  # each renderer has its own
        hint = " Without a screen, set MUJOCO_GL=egl or osmesa." * hasattr(
            env.unwrapped, "mujoco_renderer"
        )
        raise UserError(f"The environment cannot draw itself: {error}{hint}") from error
    if picture is None:
        raise UserError("The environment has no `rgb_array` render mode, so it cannot be filmed.")
    return np.asarray(picture, np.uint8)


@dataclasses.dataclass
class _Copy:
    env: Any
    seed: int = 0
    actions: list[Any] = dataclasses.field(default_factory=list)

    def reset(self, seed: int) -> np.ndarray:
        self.seed, self.actions = int(seed), []
        return self.env.reset(seed=self.seed)[0]

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self.actions.append(action)
        return self.env.step(action.copy() if action.ndim else int(action))[:4]

    def repeat(self, seed: int, actions: np.ndarray) -> np.ndarray | None:
        """Where an episode's actions lead, or None if it now ends sooner."""
        observation = self.reset(seed)
        for action in actions:
            observation, _, *ends = self.step(action)
            if any(ends):
                return None
        return observation


class HostVector:
    """Resets single environments itself, so no vector convention can hide a last observation."""

    def __init__(self, env: HostEnvironment, count: int) -> None:
        self.count, self._env = count, env
        self._lanes: dict[int, list[_Copy]] = {}
        self._failure: Exception | None = None
        self._latest: list[Any] = []
        space = env.observation_space
        self._observations = jax.ShapeDtypeStruct((count, *space.shape), space.dtype)

    def reset(self, key: jax.Array, lane: jax.Array) -> Position:
        def on_host(seeds: np.ndarray, lane: np.ndarray, observations: np.ndarray) -> None:
            observations[:] = [c.reset(s) for c, s in zip(self._copies(lane), seeds, strict=True)]

        [observation] = self._call(on_host, [self._observations], self._seeds(key), lane)
        return Position((), observation, jnp.ones(self.count, bool))

    def step(
        self, key: jax.Array, lane: jax.Array, position: Position, action: jax.Array
    ) -> tuple[Position, Result]:
        def on_host(seeds: Any, lane: Any, actions: Any, seen: Any, outcomes: Any) -> None:
            for index, copy in enumerate(self._copies(lane)):
                seen[:, index], *outcomes[:, index] = copy.step(actions[index])
                if outcomes[1, index] or outcomes[2, index]:
                    seen[1, index] = copy.reset(seeds[index])

        shapes = [
            jax.ShapeDtypeStruct((2, *self._observations.shape), self._observations.dtype),
            jax.ShapeDtypeStruct((3, self.count), jnp.float32),
        ]
        (reached, onward), (reward, *ends) = self._call(
            on_host, shapes, self._seeds(key), lane, action
        )
        terminated, truncated = (end != 0 for end in ends)
        result = Result(reward, terminated, truncated, reached)
        return Position((), onward, terminated | truncated), result

    def snapshot(self) -> list[Any]:
        """For each lane and copy, the seed and the actions of the episode under way."""
        self.raise_any_failure()
        lanes = (self._lanes[lane] for lane in sorted(self._lanes))
        self._latest = [[(c.seed, np.array(c.actions)) for c in copies] for copies in lanes]
        return self._latest

    def catch_up(self, saved: Sequence[Any], position: Position) -> Position:
        """Brings the copies to a snapshot. Those that do not reach `position` start an episode."""
        if self._latest and all(a is b for a, b in zip(saved, self._latest, strict=True)):
            return position
        observation, first, lost = np.array(position.observation), np.array(position.first), 0
        for lane, episodes in enumerate(saved):
            for index, (copy, episode) in enumerate(zip(self._copies(lane), episodes, strict=True)):
                reached = copy.repeat(*episode)
                if (
                    reached is None
                    or (np.asarray(reached, observation.dtype) != observation[lane, index]).any()
                ):
                    observation[lane, index], first[lane, index] = copy.reset(episode[0]), True
                    lost += 1
        if lost:
            logger.warning(
                "%d unfinished episodes did not repeat exactly, so they start anew.", lost
            )
        return Position((), *jax.device_put((observation, first), position.first.sharding))

    def raise_any_failure(self) -> None:
        if error := self._failure:
            raise UserError(f"The environment failed: {type(error).__name__}: {error}") from error

    def close(self) -> None:
        while self._lanes:
            for copy in self._lanes.popitem()[1]:
                copy.env.close()

    def _seeds(self, key: jax.Array) -> jax.Array:
        return jax.random.bits(key, (self.count,), jnp.uint32)

    def _copies(self, lane: Any) -> list[_Copy]:
        if int(lane) not in self._lanes:
            self._lanes[int(lane)] = [_Copy(self._env.make(None)) for _ in range(self.count)]
        return self._lanes[int(lane)]

    def _call(
        self, fill: Callable[..., None], shapes: list[Any], *arguments: Any
    ) -> list[jax.Array]:
        def guarded(*given: Any) -> list[np.ndarray]:
            # An exception cannot pass through XLA. It waits here, while ones end every episode.
            outputs = [np.ones(shape.shape, shape.dtype) for shape in shapes]
            try:
                if self._failure is None:
                    fill(*map(np.array, given), *outputs)
            except Exception as error:
                self._failure = error
            return outputs

        return io_callback(guarded, shapes, *arguments)
