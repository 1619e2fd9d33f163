"""A stored episode, and what it must be like."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.errors import UserError

_SLACK = 1e-3  # of an action's range, for rounding


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Episode:
    """One episode of `T` transitions, in the environment's own units.

    Attributes:
      observation: `[T + 1, ...]`, ending with what the last action led to.
      action: `[T, ...]`, or None if they were not recorded.
      reward: `[T]`.
      terminated: nothing follows its last step.
      truncated: it was cut short. That is assumed if it did not terminate.
      weight: how often each of its transitions is drawn, relative to other episodes'.
      notes: numbers to log under `data/`, as means over the dataset's transitions.
    """

    observation: np.ndarray
    action: Any
    reward: np.ndarray
    terminated: bool = False
    truncated: bool = False
    weight: float = 1.0
    notes: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reward)

    def replace(self, **changes: Any) -> "Episode":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


def checked(episode: Any, where: str) -> Episode:
    """With arrays of finite numbers, whose lengths agree."""
    if not isinstance(episode, Episode):
        raise UserError(f"{where} must be a jaxrl.data.Episode, not {episode!r:.60}.")
    given = {name: getattr(episode, name) for name in ("observation", "action", "reward")}
    arrays = {
        name: _numbers(value, name, where)
        for name, value in given.items()
        if not (name == "action" and value is None)
    }
    arrays["reward"] = reward = column(arrays["reward"], "reward", where)
    if not len(reward):
        raise UserError(f"{where} has no transition.")
    for name, array in arrays.items():
        if len(array) != (wanted := len(reward) + (name == "observation")):
            raise UserError(
                f"{where}: {name} has {len(array)} steps, but {len(reward)} rewards need {wanted}."
            )
    if not 0 <= episode.weight < np.inf:
        raise UserError(f"{where}: its weight is {episode.weight}.")
    ends = {"terminated": episode.terminated, "truncated": episode.truncated}
    ends = {name: _at_end(value, name, where) for name, value in ends.items()}
    ends["truncated"] |= not ends["terminated"]
    return episode.replace(**arrays, **ends)


def fitted(episode: Episode, spaces: Spaces, where: str, *, clip: bool = False) -> Episode:
    """A checked episode, in the shapes and types of an environment. `clip` is for its actions."""
    seen = _shaped(episode.observation, spaces.observation.shape, "observation", where)
    kept = seen.astype(spaces.observation.dtype)
    if kept.dtype.kind != "f":
        _require(kept == seen, seen, "observation", where, f"no {kept.dtype} of the environment's")
    if episode.action is None:
        return episode.replace(observation=kept)
    return episode.replace(
        observation=kept, action=_action(episode.action, spaces.action, where, clip)
    )


def joined(field: Any) -> Any:
    """A dict of `[step, ...]` arrays as one vector a step, in the order of its sorted keys."""
    if not isinstance(field, Mapping | tuple):
        return field
    items = [field[key] for key in sorted(field)] if isinstance(field, Mapping) else field
    pieces = [np.asarray(joined(item)) for item in items]
    return np.concatenate([piece.reshape(len(piece), -1) for piece in pieces], axis=1)


def column(values: Any, name: str, where: str) -> np.ndarray:
    """One number a step, from `[step]` or `[step, 1]`."""
    array = np.asarray(values)
    if not array.ndim or array.size != len(array):
        raise UserError(f"{where}: {name} must be one value a step, not {list(array.shape)}.")
    return array.reshape(-1)


def flags(values: Any, name: str, where: str) -> np.ndarray:
    array = column(values, name, where)
    _require((array == 0) | (array == 1), array, name, where, "neither 0 nor 1")
    return array.astype(bool)


def _at_end(value: Any, name: str, where: str) -> bool:
    """From one flag, or one for each step."""
    each = flags(np.reshape(value, -1), name, where)
    if each[:-1].any():
        raise UserError(f"{where}: {name} is set at step {each.argmax()}, and it goes on.")
    return bool(each.any())


def _numbers(value: Any, name: str, where: str) -> np.ndarray:
    try:
        array = np.asarray(joined(value))
    except ValueError as error:
        raise UserError(f"{where}: {name} changes its shape. {error}") from error
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UserError(f"{where}: {name} must be an array of numbers, not {value!r:.60}.")
    if array.dtype.kind == "f":  # training is in float32
        _require(abs(array) <= np.finfo(np.float32).max, array, name, where, "not finite")
    return array


def _action(action: np.ndarray, space: Box | Discrete, where: str, clip: bool) -> np.ndarray:
    if isinstance(space, Discrete):
        action, choices = _shaped(action, (), "action", where), space.start + np.arange(space.size)
        fault = f"not one of the environment's, from {choices[0]} to {choices[-1]}"
        _require(np.isin(action, choices), action, "action", where, fault)
        return action.astype(np.int32)
    action = _shaped(action, space.shape, "action", where)
    slack = _SLACK * np.nan_to_num(space.high - space.low, posinf=1)
    inside = clip | ((action >= space.low - slack) & (action <= space.high + slack))
    fault = "out of the environment's bounds. If it clipped such actions, set clip_actions"
    _require(inside, action, "action", where, fault)
    return np.clip(action, space.low, space.high).astype(np.float32)


def _shaped(array: np.ndarray, shape: tuple[int, ...], name: str, where: str) -> np.ndarray:
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise UserError(
            f"{where}: {name} has the shape {list(array.shape[1:])}, "
            f"but config.env's has {list(shape)}."
        )
    return array.reshape(len(array), *shape)


def _require(good: np.ndarray, values: np.ndarray, name: str, where: str, fault: str) -> None:
    if not good.all():
        place = tuple(np.argwhere(~good)[0])
        raise UserError(f"{where}: {name} is {values[place]} at step {place[0]}, which is {fault}.")
