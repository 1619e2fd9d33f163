"""PACS, arXiv 2509.02522: tells right from wrong, with log-ratios as the classifier."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, jobs, needs, objectives, role
from jaxrl.ops import preferences
from jaxrl.run.parts import Coefficient

__all__ = ["labels", "objective"]

_LABELS = "labels the samples (as pacs.labels does in config.advantage)"


@role(does=_LABELS, refuses=jobs.SHAPES_REWARD)
def labels(state: Any, batch: Batch, context: Context) -> tuple[Any, Batch]:
    """Stands in for the advantage. Its `class_weight` balances each group's two classes."""
    scored = ~np.isnan(batch.reward)
    if others := set(batch.reward[scored].tolist()) - {0, 1}:
        names = " and ".join(context.reward_names)
        raise UserError(f"PACS needs rewards of 0 or 1, but {names} gave {min(others):g}.")
    together = (batch.group[:, None] == batch.group) & scored
    size, alike = together.sum(1), (together & (batch.reward[:, None] == batch.reward)).sum(1)
    weight = np.where(alike < size, size / (2 * np.maximum(alike, 1)), 1)
    return state, batch.replace(
        class_weight=np.ones(batch.mask.shape, np.float32) * weight[:, None]
    )


@needs("class_weight", group_size=2, whole_groups=True)
@role(refuses=[jobs.SETS_ADVANTAGE, jobs.ADDS_ADVANTAGE], relies_on=_LABELS)
def objective(batch: Batch, *, beta: Coefficient = 1.0) -> objectives.Terms:
    """Cross-entropy of each sequence's log-ratio, less the mean of the others', with its reward."""
    score = beta * objectives.summed(batch.logprob - batch.old_logprob, batch)
    others = preferences.peers(batch.group, batch.mask.any(axis=1)) & ~jnp.eye(
        len(score), dtype=bool
    )
    logit = score - (others * score).sum(axis=1) / jnp.maximum(others.sum(axis=1), 1)
    loss = optax.sigmoid_binary_cross_entropy(logit, jnp.nan_to_num(batch.reward))
    return {
        "policy_loss": objectives.per_sequence(batch.class_weight[:, 0] * loss, batch),
        "logit_size": objectives.per_sequence(jnp.abs(logit), batch, coefficient=None),
    }
