"""ViSurf, arXiv 2510.10606: the demonstration joins each group, and counts if all fall short."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.language import Batch, Context, jobs, role, rollouts
from jaxrl.tasks import Problem

__all__ = ["with_label"]


@role(
    refuses=[jobs.HAS_TURNS, jobs.LACKS_DEMONSTRATIONS, jobs.COMPARES_SAMPLES, jobs.SHAPES_REWARD]
)
def with_label(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    rollout: rollouts.Rollout = rollouts.groups,
) -> tuple[Any, Batch]:
    """Adds one member to each of `rollout`'s groups.

    If any sample does as well, its reward becomes their mean, which leaves it no advantage.
    """
    state, batch = rollout(state, problems, context)
    problems = list(batch.problem[batch.firsts])
    labels = context.written(problems, [one.demonstration or "" for one in problems])
    labels = context.reward(labels, counted=False)
    own = (batch.group == np.arange(len(problems))[:, None]) & ~np.isnan(batch.reward)
    is_matched = (own & (batch.reward >= labels.reward[:, None])).any(axis=1)
    mean = np.where(own, batch.reward.astype(float), 0).sum(axis=1) / np.maximum(own.sum(axis=1), 1)
    context.log("labels_used", 1 - is_matched.mean())
    labels = labels.replace(
        reward=np.where(is_matched, mean, labels.reward).astype(np.float32),
        sampler_logprob=context.score(labels).logprob,  # so that a correction finds nothing amiss
    )
    return state, Batch.merge([batch, labels])
