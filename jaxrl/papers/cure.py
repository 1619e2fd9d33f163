"""CURE, arXiv 2508.11016: explores by writing again from where the policy was least sure."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, editing, jobs, role, rollouts
from jaxrl.run.parts import Count, Natural
from jaxrl.tasks import Problem

__all__ = ["branching"]


@role(refuses=jobs.HAS_TURNS)
def branching(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    branches: Natural = 3,
    candidates: Count = 20,
    until: Natural | None = None,
) -> tuple[Any, Batch]:
    """A rollout in which each first reply has `branches` more, which share its start for no loss.

    They part from it just before one of its `candidates` tokens of highest entropy. From step
    `until` on, which is the paper's second stage, groups are plain.
    """
    firsts, rest = divmod(context.group_size, 1 + branches)
    if rest:
        raise UserError(
            f"With {branches} branches, config.group_size must divide by {branches + 1}."
        )
    if not branches or (until is not None and context.step >= until):
        return rollouts.groups(state, problems, context)
    trunks = context.sample(problems, group_size=firsts)
    added = context.tokenizer.backend.get_added_tokens_decoder()
    special = [*context.tokenizer.stop_ids, *(k for k, token in added.items() if token.special)]
    eligible = trunks.mask & ~np.isin(trunks.tokens, special)
    eligible[:, 0] = False
    ranked = np.argsort(np.where(eligible, -context.score(trunks).entropy, np.inf), stable=True)
    choices = np.minimum(eligible.sum(axis=1), candidates)  # with none, the first is position 0
    lots = np.asarray(jax.random.randint(context.key(), choices.shape, 0, np.maximum(choices, 1)))
    forks = ranked[np.arange(len(lots)), lots]
    context.log("fork_position", forks.mean())
    starts = [
        own[:at] for own, at in zip(trunks.tokens, forks, strict=True) for _ in range(branches)
    ]
    shoots = editing.extend(context.begin(problems, group_size=firsts * branches), starts)
    return state, context.reward(Batch.merge([trunks, context.finish(shoots)[0]]))
