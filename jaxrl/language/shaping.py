"""Transforms that change rewards, or what is trained on, before advantages are computed."""

from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import needs, role
from jaxrl.language.objectives import Estimator
from jaxrl.ops import divergences
from jaxrl.run.parts import Coefficient, Count

__all__ = ["kl_reward", "mask_truncated", "overlong"]


@needs("old_logprob", "reference_logprob")
@role(does=[jobs.SHAPES_REWARD, jobs.PAYS_TOKENS])
def kl_reward(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    beta: Coefficient = 0.03,
    estimator: Estimator = divergences.k1,
) -> tuple[Any, Batch]:
    """Charges each token `beta` times its divergence from the starting model."""
    cost = beta * estimator(batch.old_logprob - batch.reference_logprob)
    return state, batch.replace(token_reward=batch.get("token_reward", 0.0) - cost)


@role(does=jobs.SHAPES_REWARD)
def overlong(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    buffer: Count | None = None,
    coefficient: Coefficient = 1.0,
) -> tuple[Any, Batch]:
    """A cost that rises to `coefficient` over the budget's last `buffer` tokens, or fifth."""
    budget = context.max_new_tokens
    buffer = buffer or max(budget // 5, 1)
    if buffer > budget:
        raise UserError(f"overlong's buffer ({buffer}) exceeds config.max_new_tokens ({budget}).")
    cost = coefficient * np.clip((batch.length - (budget - buffer)) / buffer, 0, 1)
    context.log("overlong_penalty", cost.mean())
    return state, batch.replace(reward=batch.reward - cost)


def mask_truncated(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """Takes completions that ran out of tokens out of the loss. They still count in baselines."""
    return state, batch.replace(mask=batch.mask & batch.stopped[:, None])
