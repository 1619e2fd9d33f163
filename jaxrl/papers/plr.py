"""Prioritised level replay, arXiv 2010.03934, as DRED, arXiv 2402.03479, uses it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control.curricula import Curriculum, Results
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.errors import UserError
from jaxrl.run.parts import Fraction, Positive

__all__ = ["level_replay"]


class _Levels(NamedTuple):
    """`[level]`. `idle` counts the episodes that have begun since the level's last."""

    scored: jax.Array
    score: jax.Array
    idle: jax.Array


def level_replay(
    tasks: Discrete | Box, *, temperature: Positive = 0.1, staleness: Fraction = 0.3
) -> Curriculum:
    """Favours the levels whose latest value error ranks highest, and those that have long waited.

    It replays with a chance that is the share of levels played so far, and else tries a new one.
    """
    if not isinstance(tasks, Discrete):
        raise UserError("level_replay needs numbered levels. For ranges, use alp_gmm.progress.")

    def chances(state: _Levels) -> jax.Array:
        rank = 1.0 + jnp.argsort(jnp.argsort(jnp.where(state.scored, -state.score, jnp.inf)))
        by_rank = _shares(state.scored * rank ** (-1 / temperature))
        replayed = _shares(
            (1 - staleness) * by_rank + staleness * _shares(state.scored * state.idle)
        )
        replayed = jnp.where(replayed.any(), replayed, by_rank)
        return jnp.where(state.scored, state.scored.mean() * replayed, 1 / tasks.size)

    def propose(state: _Levels, count: int, key: jax.Array) -> tuple[_Levels, jax.Array]:
        return state, tasks.from_agent(
            jax.random.choice(key, tasks.size, (count,), p=chances(state))
        )

    def observe(state: _Levels, played: jax.Array, results: Results) -> _Levels:
        def by_level(values: jax.Array, where: jax.Array) -> jax.Array:
            return jnp.zeros(tasks.size).at[played - tasks.start].add(jnp.where(where, values, 0))

        counts = results.ended & jnp.isfinite(results.error)
        ended, draws = by_level(jnp.ones(()), counts), results.began.cumsum()
        score = jnp.where(ended > 0, by_level(results.error, counts) / ended, state.score)
        latest = jnp.zeros(tasks.size, int).at[played - tasks.start].max(draws * results.began)
        idle = jnp.where(latest > 0, 0, state.idle) + draws[-1] - latest
        return _Levels(state.scored | (ended > 0), score, idle)

    return Curriculum(
        init=lambda key: _Levels(jnp.zeros(tasks.size, bool), *jnp.zeros((2, tasks.size))),
        propose=propose,
        observe=observe,
        metrics=lambda state: {"level_skew": abs(chances(state) - 1 / tasks.size).sum() / 2},
        needs_error=True,
    )


def _shares(weights: jax.Array) -> jax.Array:
    return weights / jnp.where(weights.any(), weights.sum(), 1)
