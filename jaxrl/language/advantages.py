"""Transforms that turn rewards into the column `advantage`, `[sequence, token]`.

A sequence's return is its `reward` plus any `token_reward`. An unscored one has NaN: it is left
out of every statistic, and gets no advantage.
"""

from typing import Any, Literal

import numpy as np

from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import needs, role
from jaxrl.language.frozen import Frozen
from jaxrl.ops import baselines, returns
from jaxrl.run.parts import Coefficient, Fraction, Positive

__all__ = [
    "distillation",
    "gae",
    "group_relative",
    "leave_one_out",
    "reward_to_go",
    "turn_relative",
    "whiten",
]

sets_advantage = role(does=jobs.SETS_ADVANTAGE, refuses=jobs.SETS_ADVANTAGE)
estimates_values = role(
    does=[jobs.SETS_ADVANTAGE, jobs.SETS_VALUE_TARGETS],
    refuses=jobs.SETS_ADVANTAGE,
    relies_on=jobs.FITS_VALUES,
)


@needs(group_size=2)
@sets_advantage
def group_relative(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    scale: Literal["group", "batch"] | None = "group",
    epsilon: Positive = 1e-6,
) -> tuple[Any, Batch]:
    """The return less its group's mean, over the deviation of its group or the batch, if any."""
    total = returns_of(batch)
    advantage = baselines.centre(total, batch.group)
    if scale is not None:
        peers = batch.group if scale == "group" else np.zeros_like(batch.group)
        advantage /= baselines.deviation(total, peers) + epsilon
    return state, on_tokens(batch, np.asarray(advantage)[:, None])


@needs(group_size=2)
@sets_advantage
def leave_one_out(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """The return less the mean of the others in its group."""
    advantage = baselines.leave_one_out(returns_of(batch), batch.group)
    return state, on_tokens(batch, np.asarray(advantage)[:, None])


@sets_advantage
def reward_to_go(
    state: Any, batch: Batch, context: Context, *, discount: Fraction = 1.0
) -> tuple[Any, Batch]:
    """The discounted rewards from each token on, each paid as the turn that earned it ends."""
    discounts = np.where(batch.mask, discount, 1.0)  # credit passes over tokens that carry no loss
    return state, on_tokens(batch, returns.reward_to_go(_as_paid(batch), discounts))


@needs(group_size=2)
@sets_advantage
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
    return state, on_tokens(batch, np.take_along_axis(rewards, np.maximum(batch.turn, 0), axis=1))


def whiten(
    state: Any, batch: Batch, context: Context, *, epsilon: Positive = 1e-6
) -> tuple[Any, Batch]:
    """Gives an earlier transform's advantages mean 0 and deviation 1 over the batch's tokens."""
    return state, on_tokens(batch, baselines.whiten(batch.advantage, _scored(batch), epsilon))


@needs("old_value")
@estimates_values
def gae(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    discount: Fraction = 1.0,
    trace_decay: Fraction = 0.95,
) -> tuple[Any, Batch]:
    """Generalised advantages from the value head, over the tokens that the model wrote."""
    return state, over_actions(batch, np.cumsum(drawn(batch), axis=1) - 1, discount, trace_decay)


@needs("old_logprob")
@role(does=jobs.ADDS_ADVANTAGE)
def distillation(
    state: Any, batch: Batch, context: Context, *, teacher: Frozen, coefficient: Coefficient = 1.0
) -> tuple[Any, Batch]:
    """Adds how much likelier `teacher` finds each token than the policy does, in nats.

    With nothing before it, this descends the reverse KL divergence at each state that is visited.
    """
    gap = context.frozen(teacher).logprob(batch, context.tokenizer) - batch.old_logprob
    context.log("teacher_kl", -gap[batch.mask].sum() / max(batch.mask.sum(), 1))
    return state, on_tokens(batch, batch.get("advantage", 0.0) + coefficient * gap)


def drawn(batch: Batch) -> np.ndarray:
    """`[sequence, token]`: the model's own tokens, even if they have been masked since."""
    return batch.mask | ((batch.turn >= 0) & ~batch.given)


def over_actions(
    batch: Batch, action: np.ndarray, discount: float, trace_decay: float, pool: str = "sum"
) -> Batch:
    """Adds `advantage` and `value_target`, by GAE over actions that may span several tokens.

    `action` `[sequence, token]` numbers them from 0. An action's value is the mean of its tokens',
    and its reward their `sum` or `mean`.
    """
    row, token = np.nonzero(drawn(batch))
    count, value, reward = np.zeros((3, *action.shape), np.float32)
    for total, each in ((count, 1), (value, batch.old_value), (reward, _as_paid(batch))):
        np.add.at(total, (row, action[row, token]), np.broadcast_to(each, action.shape)[row, token])
    value /= np.maximum(count, 1)
    reward /= np.maximum(count, 1) if pool == "mean" else 1
    ends = np.pad(count[:, 1:], ((0, 0), (0, 1))) == 0
    gains: Any = reward, value, np.roll(value, -1, axis=1), ends, np.zeros_like(ends)
    own = returns.generalised_advantages(*gains, discount=discount, trace_decay=trace_decay)
    advantage, target = np.take_along_axis(
        np.stack([own, own + value]), np.maximum(action, 0)[None], axis=2
    )
    return on_tokens(batch, advantage).replace(value_target=np.where(batch.mask, target, 0))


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


def returns_of(batch: Batch) -> np.ndarray:
    """`[sequence]`: its `reward` and every `token_reward`, or NaN if it went unscored."""
    return batch.reward + _token_rewards(batch).sum(axis=1)


def _scored(batch: Batch) -> np.ndarray:
    return batch.mask & ~np.isnan(batch.reward)[:, None]


def on_tokens(batch: Batch, advantage: Any) -> Batch:
    """Sets `advantage`, which broadcasts to `[sequence, token]`, on the tokens that count."""
    return batch.replace(advantage=np.where(_scored(batch), advantage, 0).astype(np.float32))
