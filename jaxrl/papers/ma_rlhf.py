"""MA-RLHF, arXiv 2410.02743: credit goes to runs of tokens, so it has fewer steps to travel."""

from typing import Any, Literal

import numpy as np

from jaxrl.language import Batch, Context, advantages, needs
from jaxrl.run.parts import Count, Fraction

__all__ = ["macro_gae"]


@needs("old_value")
@advantages.estimates_values
def macro_gae(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    tokens: Count = 5,
    rewards: Literal["mean", "sum"] = "sum",
    discount: Fraction = 1.0,
    trace_decay: Fraction = 0.95,
) -> tuple[Any, Batch]:
    """GAE over actions of so many `tokens`, each with the mean of their values.

    The `sum` of their rewards keeps the return as it is. The authors' code takes their `mean`,
    which divides the final reward by the length of the last action.
    """
    own = advantages.drawn(batch)
    action = (np.cumsum(own, axis=1) - 1) // tokens
    context.log("tokens_merged", (own.sum(axis=1) - action[:, -1] - 1).mean())
    return state, advantages.over_actions(batch, action, discount, trace_decay, rewards)
