"""Objectives: `(batch, **options) -> {name: Term}`, traced with JAX on one micro-batch at a time.

Besides the batch's numeric columns they see the differentiable `logprob`, `entropy` and
`mean_logprob`. No objective averages: each names its aggregation and leaves that to the reducer.
"""

from typing import Annotated

import jax

from jaxrl.language.batch import Batch, needs
from jaxrl.ops import aggregations, divergences, surrogates
from jaxrl.ops.reducer import Aggregation, Term
from jaxrl.run.parts import Coefficient, Function, Slot

__all__ = ["cispo", "clipped", "entropy_bonus", "gspo", "kl", "likelihood", "reinforce"]

Terms = dict[str, Term]
Average = Annotated[
    Aggregation,
    Slot(aggregations.__name__, inputs=("mask", "group"), inherits={"budget": "max_new_tokens"}),
]
Estimator = Annotated[Function, Slot(divergences.__name__, inputs=("log_ratio",))]


def clipped(
    batch: Batch,
    *,
    low: Coefficient = 0.2,
    high: Coefficient = 0.2,
    aggregation: Average = aggregations.sequence_mean,
) -> Terms:
    """PPO's surrogate on each token's ratio, which is clipped to `[1 - low, 1 + high]`."""
    loss = surrogates.clipped(_log_ratio(batch), batch.advantage, low=low, high=high)
    return _policy_terms(*loss, batch, aggregation)


def gspo(
    batch: Batch,
    *,
    low: Coefficient = 3e-4,
    high: Coefficient = 4e-4,
    aggregation: Average = aggregations.sequence_mean,
) -> Terms:
    """PPO's surrogate on the geometric mean of a sequence's ratios, which stays far closer to 1."""
    log_ratio = surrogates.sequence_log_ratio(_log_ratio(batch), batch.mask)
    loss = surrogates.clipped(log_ratio, batch.advantage, low=low, high=high)
    return _policy_terms(*loss, batch, aggregation)


def cispo(
    batch: Batch, *, cap: Coefficient = 5.0, aggregation: Average = aggregations.token_mean
) -> Terms:
    """REINFORCE weighted by each token's ratio up to `cap`, so that no token loses its gradient."""
    loss = surrogates.capped_weight(batch.logprob, _log_ratio(batch), batch.advantage, cap=cap)
    return _policy_terms(*loss, batch, aggregation)


def reinforce(batch: Batch, *, aggregation: Average = aggregations.sequence_sum) -> Terms:
    """The plain policy gradient, with no ratio."""
    loss = -batch.advantage * batch.logprob
    return {"policy_loss": Term(loss, batch.mask, aggregation=aggregation)}


def likelihood(batch: Batch, *, aggregation: Average = aggregations.token_mean) -> Terms:
    """Cross-entropy of the batch's tokens."""
    return {"cross_entropy": Term(-batch.logprob, batch.mask, aggregation=aggregation)}


@needs("reference_logprob")
def kl(
    batch: Batch,
    *,
    beta: Coefficient = 0.04,
    estimator: Estimator = divergences.k3,
    aggregation: Average = aggregations.sequence_mean,
) -> Terms:
    """`beta` times the divergence from the starting model. At 0 it only measures `train/kl`."""
    values = estimator(batch.logprob - batch.reference_logprob)
    return {"kl_penalty": Term(values, batch.mask, aggregation=aggregation, coefficient=beta)}


def entropy_bonus(
    batch: Batch, *, coefficient: Coefficient = 0.01, aggregation: Average = aggregations.token_mean
) -> Terms:
    """Rewards entropy over the whole vocabulary."""
    term = Term(batch.entropy, batch.mask, aggregation=aggregation, coefficient=-coefficient)
    return {"entropy_bonus": term}


def _log_ratio(batch: Batch) -> jax.Array:
    return batch.logprob - batch.old_logprob


def _policy_terms(loss: jax.Array, cut: jax.Array, batch: Batch, aggregation: Aggregation) -> Terms:
    return {
        "policy_loss": Term(loss, batch.mask, aggregation=aggregation),
        "clip_fraction": Term(cut, batch.mask, coefficient=None),
    }
