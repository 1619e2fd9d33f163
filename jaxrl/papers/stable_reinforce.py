"""StableReinforce, from R1-Reward, arXiv 2505.02835: three changes to REINFORCE++."""

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np

from jaxrl.language import Batch, Context, Frozen, batch_reward, jobs, objectives, rewards, role
from jaxrl.ops import aggregations, surrogates
from jaxrl.run.parts import Coefficient, Positive, Range

__all__ = ["consistent", "pre_clipped", "without_outliers"]

_QUESTION = (
    "{completion}\n\nDoes the final answer above follow from the reasoning before it? "
    "Answer Yes or No."
)


@role(does=jobs.FOLLOWS_ADVANTAGE)
def pre_clipped(
    batch: Batch,
    *,
    clip: Coefficient = 0.2,
    bound: Annotated[float, Range(above=1)] = 1000.0,
    aggregation: objectives.Average = aggregations.token_mean,
) -> objectives.Terms:
    """PPO's surrogate, on a ratio that is first held within a factor of `bound`."""
    log_ratio = jnp.clip(batch.logprob - batch.old_logprob, -np.log(bound), np.log(bound))
    loss = surrogates.clipped(log_ratio, batch.advantage, low=clip, high=clip)
    return objectives.policy_terms(*loss, batch, aggregation)


def without_outliers(
    state: Any, batch: Batch, context: Context, *, limit: Positive = 3.0
) -> tuple[Any, Batch]:
    """Follows `whiten`, and zeroes the advantages beyond `limit`."""
    beyond = np.abs(batch.advantage) > limit
    context.log("advantage_outliers", beyond.sum() / max(batch.mask.sum(), 1))
    return state, batch.replace(advantage=np.where(beyond, 0, batch.advantage))


@batch_reward
@role(refuses=jobs.HIDES_SUCCESS)
def consistent(
    batch: Batch,
    context: Context,
    *,
    model: Frozen,
    question: str = _QUESTION,
    yes: str = "Yes",
    no: str = "No",
) -> np.ndarray:
    """A later reward: 1 for a success whose answer, as `model` judges, follows from its reasons."""
    verdict = rewards.judge(batch, context, model=model, question=question, yes=yes, no=no)
    return context.succeeded(batch) & (verdict > 0.5)
