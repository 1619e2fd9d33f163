"""Transforms that turn rewards into the column `advantage`, `[sequence, token]`.

A sequence's return is its `reward` plus any `token_reward`. An unscored one has NaN: it is left
out of every statistic, and gets no advantage.
"""

from typing import Any, Literal

import numpy as np

from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.ops import baselines, returns
from jaxrl.run.parts import Fraction, Positive

__all__ = ["group_relative", "leave_one_out", "reward_to_go", "turn_relative", "whiten"]


def group_relative(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    scale: Literal["group", "batch"] | None = "group",
    epsilon: Positive = 1e-6,
) -> tuple[Any, Batch]:
    """The return less its group's mean, over the deviation of its group or the batch, if any."""
    total = _returns(batch)
    advantage = baselines.centre(total, batch.group)
    if scale is not None:
        peers = batch.group if scale == "group" else np.zeros_like(batch.group)
        advantage /= baselines.deviation(total, peers) + epsilon
    return state, _on_tokens(batch, np.asarray(advantage)[:, None])


def leave_one_out(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """The return less the mean of the others in its group."""
    advantage = baselines.leave_one_out(_returns(batch), batch.group)
    return state, _on_tokens(batch, np.asarray(advantage)[:, None])


def reward_to_go(
    state: Any, batch: Batch, context: Context, *, discount: Fraction = 1.0
) -> tuple[Any, Batch]:
    """The discounted rewards from each token on, each paid as the turn that earned it ends."""
    discounts = np.where(batch.mask, discount, 1.0)  # credit passes over tokens that carry no loss
    return state, _on_tokens(batch, returns.reward_to_go(_as_paid(batch), discounts))


def turn_relative(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    discount: Fraction = 1.0,
    epsilon: Positive = 1e-6,
) -> tuple[Any, Batch]:
    """Standardises all of a group's turn rewards together, and sums them from each turn on."""
    row, token = np.nonzero(batch.turn >= 0)
    rewards = np.zeros((len(batch.group), batch.turn.max() + 1))
    np.add.at(rewards, (row, batch.turn[row, token]), _as_paid(batch)[row, token])
    real = (np.arange(rewards.shape[1]) < batch.turns[:, None]) & ~np.isnan(batch.reward)[:, None]
    for own in (real & (batch.group == group)[:, None] for group in np.unique(batch.group)):
        centred = rewards[own] - rewards[own].sum() / max(own.sum(), 1)
        rewards[own] = centred / (np.sqrt((centred**2).sum() / max(own.sum() - 1, 1)) + epsilon)
    for turn in reversed(range(rewards.shape[1] - 1)):
        rewards[:, turn] += discount * rewards[:, turn + 1]
    return state, _on_tokens(batch, np.take_along_axis(rewards, np.maximum(batch.turn, 0), axis=1))


def whiten(
    state: Any, batch: Batch, context: Context, *, epsilon: Positive = 1e-6
) -> tuple[Any, Batch]:
    """Gives an earlier transform's advantages mean 0 and deviation 1 over the batch's tokens."""
    return state, _on_tokens(batch, baselines.whiten(batch.advantage, _scored(batch), epsilon))


for _relative in (group_relative, leave_one_out, turn_relative):
    _relative.min_group_size = 2  # type: ignore[attr-defined]


def _token_rewards(batch: Batch) -> np.ndarray:
    return np.where(batch.mask, batch.get("token_reward", 0.0), 0.0)


def _as_paid(batch: Batch) -> np.ndarray:
    """`[sequence, token]`. What `reward` has beyond its turns' rewards goes to the last token."""
    turn_reward = batch.get("turn_reward", np.zeros(batch.mask.shape, np.float32))
    rest = np.nan_to_num(batch.reward) - turn_reward.sum(axis=1, dtype=np.float64)
    # Rounding must not be left over, for standardising would make an advantage of it.
    rest = np.where(abs(rest) > 3e-7 * abs(turn_reward).sum(axis=1), rest, 0).astype(np.float32)
    is_last = np.arange(batch.mask.shape[1]) == batch.length[:, None] - 1
    return _token_rewards(batch) + turn_reward + is_last * rest[:, None]


def _returns(batch: Batch) -> np.ndarray:
    return batch.reward + _token_rewards(batch).sum(axis=1)


def _scored(batch: Batch) -> np.ndarray:
    return batch.mask & ~np.isnan(batch.reward)[:, None]


def _on_tokens(batch: Batch, advantage: Any) -> Batch:
    return batch.replace(advantage=np.where(_scored(batch), advantage, 0).astype(np.float32))
