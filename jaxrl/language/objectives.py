"""Objectives: `(batch, **options) -> {name: Term}`, traced with JAX on one micro-batch at a time.

Besides the batch's numeric columns they see the differentiable `logprob`, `entropy` and
`mean_logprob`, and a value head's `value` and `value_error`. No objective averages: each names its
aggregation and leaves that to the reducer.
"""

from typing import Annotated, Any

import jax
import jax.numpy as jnp

from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.declarations import needs, role
from jaxrl.ops import aggregations, divergences, preferences, surrogates
from jaxrl.ops.reducer import Aggregation, Term
from jaxrl.run.parts import Coefficient, Function, Slot

__all__ = [
    "bradley_terry",
    "cispo",
    "clipped",
    "dpo",
    "entropy_bonus",
    "gspo",
    "kl",
    "likelihood",
    "reinforce",
    "value_loss",
]

Terms = dict[str, Term]
Average = Annotated[
    Aggregation,
    Slot(aggregations.__name__, inputs=("mask", "group"), inherits={"budget": "max_new_tokens"}),
]
Estimator = Annotated[Function, Slot(divergences.__name__, inputs=("log_ratio",))]


@role(does=jobs.FOLLOWS_ADVANTAGE)
def clipped(
    batch: Batch,
    *,
    low: Coefficient = 0.2,
    high: Coefficient = 0.2,
    aggregation: Average = aggregations.sequence_mean,
) -> Terms:
    """PPO's surrogate on each token's ratio, which is clipped to `[1 - low, 1 + high]`."""
    loss = surrogates.clipped(_log_ratio(batch), batch.advantage, low=low, high=high)
    return policy_terms(*loss, batch, aggregation)


@role(does=jobs.FOLLOWS_ADVANTAGE)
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
    return policy_terms(*loss, batch, aggregation)


@role(does=jobs.FOLLOWS_ADVANTAGE)
def cispo(
    batch: Batch, *, cap: Coefficient = 5.0, aggregation: Average = aggregations.token_mean
) -> Terms:
    """REINFORCE weighted by each token's ratio up to `cap`, so that no token loses its gradient."""
    loss, cut = surrogates.capped_weight(batch.logprob, _log_ratio(batch), batch.advantage, cap=cap)
    return policy_terms(loss, cut & (batch.advantage != 0), batch, aggregation)


@role(does=jobs.FOLLOWS_ADVANTAGE)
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


@needs("old_value", "value_target")
@role(does=jobs.FITS_VALUES, relies_on=jobs.SETS_VALUE_TARGETS)
def value_loss(
    batch: Batch,
    *,
    coefficient: Coefficient = 0.1,
    clip: Coefficient | None = 0.2,
    aggregation: Average = aggregations.token_mean,
) -> Terms:
    """Half of the value head's own loss. A value that has gained more than `clip` moves no more."""
    loss, value, target = batch.value_error, batch.value, batch.value_target
    if clip is not None:
        held = jnp.clip(value, batch.old_value - clip, batch.old_value + clip)
        excess = (held - target) ** 2 - (value - target) ** 2
        loss = jnp.where((held != value) & (excess > 0), jax.lax.stop_gradient(loss + excess), loss)
    term = Term(loss / 2, batch.mask, aggregation=aggregation, coefficient=coefficient)
    return {"value_loss": term}


@needs("reference_logprob", group_size=2, whole_groups=True)
@role(refuses=[jobs.SETS_ADVANTAGE, jobs.ADDS_ADVANTAGE, jobs.PAYS_TOKENS])
def dpo(batch: Batch, *, beta: Coefficient = 0.1) -> Terms:
    """Direct preference optimisation, on each pair in a group whose rewards differ."""
    score = beta * summed(batch.logprob - batch.reference_logprob, batch)
    return _preference_terms(batch, score)


@needs(group_size=2, whole_groups=True)
@role(does=jobs.FITS_SCORES)
def bradley_terry(batch: Batch, *, margin: Coefficient = 0.0, centring: Coefficient = 0.0) -> Terms:
    """A reward model's loss. `centring` penalises the square of the sum of a pair's scores."""
    score = jnp.take_along_axis(batch.value, batch.length[:, None] - 1, axis=1)[:, 0]
    return _preference_terms(batch, score, margin, offset=centring)


def summed(values: jax.Array, batch: Batch) -> jax.Array:
    """`[sequence]`, over the tokens that count."""
    return jnp.where(batch.mask, values, 0).sum(axis=1)


def per_sequence(
    values: jax.Array,
    batch: Batch,
    *,
    aggregation: Aggregation = aggregations.sequence_mean,
    coefficient: Any = 1.0,
) -> Term:
    """The term whose value is the mean of `[sequence]` values."""
    spread = jnp.broadcast_to(values[:, None], batch.mask.shape)
    return Term(spread, batch.mask, aggregation=aggregation, coefficient=coefficient)


def _preference_terms(batch: Batch, score: jax.Array, margin: Any = 0.0, **more: Any) -> Terms:
    together = preferences.peers(batch.group, batch.mask.any(axis=1))
    found = preferences.bradley_terry(score, batch.reward, together, margin=margin)
    coefficients = {"loss": 1.0, "accuracy": None, "margin": None} | more
    return {
        f"preference_{name}": per_sequence(
            found[name], batch, aggregation=aggregations.prompt_mean, coefficient=coefficient
        )
        for name, coefficient in coefficients.items()
    }


def _log_ratio(batch: Batch) -> jax.Array:
    return batch.logprob - batch.old_logprob


def policy_terms(loss: jax.Array, cut: jax.Array, batch: Batch, aggregation: Aggregation) -> Terms:
    """A `[sequence, token]` loss, and the share of tokens that were `cut`."""
    return {
        "policy_loss": Term(loss, batch.mask, aggregation=aggregation),
        "clip_fraction": Term(cut, batch.mask, coefficient=None),
    }
