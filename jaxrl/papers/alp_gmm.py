"""ALP-GMM, from Teacher algorithms for curriculum learning of Deep RL, arXiv 1910.07224."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control.curricula import Curriculum, Results
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.errors import UserError
from jaxrl.ops import mixtures
from jaxrl.run.parts import Count, Fraction, Range

__all__ = ["progress"]


class _Teacher(NamedTuple):
    """`past` is a ring of `[history]` rows: a task within -1 and 1, its progress and its return."""

    key: jax.Array
    past: jax.Array
    episodes: jax.Array
    mixture: mixtures.Mixture


def progress(
    tasks: Discrete | Box,
    *,
    fit_every: Count = 250,
    components: Annotated[int, Range(at_least=2)] = 10,
    uniform_share: Fraction = 0.2,
    history: Count = 2**15,
) -> Curriculum:
    """Favours tasks whose return differs most from that of the nearest among the last `history`.

    It fits a mixture to each `fit_every` episodes' tasks and progress, and draws from a component
    in proportion to its mean progress.
    """
    if not isinstance(tasks, Box) or str(tasks) != "continuous":
        raise UserError("ALP-GMM needs bounded ranges. For numbered levels, use plr.level_replay.")
    if not components <= fit_every <= history:
        raise UserError("ALP-GMM needs components <= fit_every <= history.")
    size = tasks.size

    def init(key: jax.Array) -> _Teacher:
        shapes = (components,), (components, size + 1), (components, size + 1, size + 1)
        blank = mixtures.Mixture(*map(jnp.zeros, shapes))
        return _Teacher(key, jnp.zeros((history, size + 2)), jnp.zeros((), int), blank)

    def appeal(state: _Teacher) -> jax.Array:
        return jnp.where(state.mixture.weight > 0, state.mixture.mean[:, -1], 0)

    def propose(state: _Teacher, count: int, key: jax.Array) -> tuple[_Teacher, jax.Array]:
        keys, (_, mean, root) = jax.random.split(key, 4), state.mixture
        chosen = jax.random.categorical(keys[0], jnp.log(appeal(state)), shape=(count,))
        noise = jax.random.normal(keys[1], (count, 1, size + 1))
        drawn = (mean[chosen] + (root[chosen] * noise).sum(axis=2))[:, :size]
        guided = (jax.random.uniform(keys[2], (count, 1)) >= uniform_share) & appeal(state).any()
        return state, tasks.from_agent(jnp.where(guided, drawn, tasks.sample(keys[3], count)))

    def refit(_: int, state: _Teacher) -> _Teacher:
        latest = state.past[(state.episodes - 1 - jnp.arange(fit_every)) % history, :-1]
        # Progress is scaled as the tasks are, whatever the units of the return.
        points, (key, own) = (
            latest.at[:, -1].divide(latest[:, -1].max() + 1e-12),
            jax.random.split(state.key),
        )
        return state._replace(key=key, mixture=mixtures.best_fit(points, 2, components, own))

    def observe(state: _Teacher, played: jax.Array, results: Results) -> _Teacher:
        counts, scaled = results.ended & jnp.isfinite(results.score), tasks.to_agent(played)
        [ends] = jnp.nonzero(counts, size=len(counts))

        def remember(index: jax.Array, state: _Teacher) -> _Teacher:
            task, score, past = scaled[ends[index]], results.score[ends[index]], state.past
            gaps = ((past[:, :size] - task) ** 2).sum(axis=1)
            nearest = jnp.where(jnp.arange(history) < state.episodes, gaps, jnp.inf).argmin()
            change = abs(score - past[nearest, -1]) * (state.episodes > 0)
            past = past.at[state.episodes % history].set(jnp.r_[task, change, score])
            return state._replace(past=past, episodes=state.episodes + 1)

        new = jax.lax.fori_loop(0, counts.sum(), remember, state)
        # A loop and not a branch, which seeds that share a device would always take.
        due = new.episodes // fit_every > state.episodes // fit_every
        return jax.lax.fori_loop(0, due.astype(int), refit, new)

    return Curriculum(
        init=init,
        propose=propose,
        observe=observe,
        metrics=lambda state: {"guided_tasks": (1 - uniform_share) * appeal(state).any()},
    )
