"""ScaleRL, from The Art of Scaling Reinforcement Learning Compute for LLMs, arXiv 2510.13786."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, advantages, editing, jobs, needs, role
from jaxrl.language.diagnostics import in_varied_group
from jaxrl.ops import baselines
from jaxrl.run.parts import Count, Positive
from jaxrl.tasks import Problem

__all__ = ["batch_scaled", "interrupting"]


@needs(group_size=2)
@advantages.sets_advantage
def batch_scaled(
    state: Any, batch: Batch, context: Context, *, epsilon: Positive = 1e-6
) -> tuple[Any, Batch]:
    """Drops groups of equal returns, and scales the centred rest by their deviation as one."""
    total = advantages.returns_of(batch)
    varied = in_varied_group(total, batch.group) & ~np.isnan(total)
    advantage = baselines.whiten(baselines.centre(total, batch.group), varied, epsilon)
    batch = batch.replace(mask=batch.mask & varied[:, None])
    return state, advantages.on_tokens(batch, np.asarray(advantage)[:, None])


@role(refuses=jobs.HAS_TURNS)
def interrupting(
    state: Any,
    problems: Sequence[Problem],
    context: Context,
    *,
    phrase: str = "\nTime is up, so my final answer is",
    reserve: Count = 16,
) -> tuple[Any, Batch]:
    """A rollout that breaks into a long reply with `phrase`, and allows `reserve` more tokens."""
    ids = context.tokenizer.encode_text(phrase)
    if (limit := context.max_new_tokens - reserve - len(ids)) < 1:
        raise UserError("The phrase and its reserve must be shorter than config.max_new_tokens.")
    batch = editing.cut(context.sample(problems), limit)
    context.log("interrupted", 1 - batch.finished.mean())
    batch = editing.extend(batch, [[] if done else ids for done in batch.finished])
    return state, context.finish(batch, reward=True)[0]
