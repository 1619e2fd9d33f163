"""Kimi k1.5, arXiv 2501.12599: mirror descent, and a reward for being brief."""

from typing import Any

import jax
import numpy as np
import optax

from jaxrl.language import Batch, Context, jobs, needs, objectives, role
from jaxrl.run.parts import Coefficient, Count, Natural

__all__ = ["brevity", "mirror_descent", "restarting_adam"]


def mirror_descent(batch: Batch, *, tau: Coefficient = 0.1) -> objectives.Terms:
    """REINFORCE, held near the old policy by the square of each whole sequence's log-ratio."""
    drift = objectives.summed(batch.logprob - batch.old_logprob, batch)
    penalty = objectives.per_sequence(drift**2 / 2, batch, coefficient=tau)
    return objectives.reinforce(batch) | {"drift": penalty}


@needs(group_size=2)
@role(does=jobs.SHAPES_REWARD, refuses=jobs.HIDES_SUCCESS)
def brevity(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    coefficient: Coefficient = 0.5,
    warmup: Natural = 0,
) -> tuple[Any, Batch]:
    """After `warmup` steps, pays from 0.5 for a group's shortest to -0.5 for its longest.

    A failure is never paid, only charged.
    """
    together, length = batch.group[:, None] == batch.group, batch.length
    shortest = np.where(together, length, length.max()).min(axis=1)
    spread = np.where(together, length, 0).max(axis=1) - shortest
    bonus = np.where(spread > 0, 0.5 - (length - shortest) / np.maximum(spread, 1), 0)
    bonus = np.where(context.succeeded(batch), bonus, np.minimum(bonus, 0))
    bonus *= coefficient * (context.step >= warmup)
    context.log("brevity", np.abs(bonus).mean())
    return state, batch.replace(reward=batch.reward + bonus)


def restarting_adam(learning_rate: Coefficient, *, every: Count) -> optax.GradientTransformation:
    """Adam, which forgets its moments `every` so many updates."""
    adam = optax.adam(learning_rate)

    def update(grads: Any, state: Any, weights: Any = None) -> Any:
        is_due = optax.tree.get(state, "count") == every
        return adam.update(grads, jax.tree.map(lambda x: x * ~is_due, state), weights)

    return optax.GradientTransformation(adam.init, update)
