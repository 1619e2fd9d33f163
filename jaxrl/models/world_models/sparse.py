"""Sparse regression over a dictionary of polynomials: SINDy, as in arXiv 2403.09110."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.data.replay import Sequences
from jaxrl.envs.environment import Step
from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.errors import UserError
from jaxrl.models.world_models.interface import Extent, Flat, WorldModel
from jaxrl.ops import regression
from jaxrl.run.parts import Count, Fraction, Natural, NonNegative, Positive

_MOST_TERMS = 500


class _Params(NamedTuple):
    """`coefficients` is `[term, outcome]`: the change of each entry, and then the reward."""

    coefficients: jax.Array
    seen: Extent
    alive: Extent


@dataclasses.dataclass(frozen=True)
class _Sindy(WorldModel):
    degree: int
    threshold: float
    ridge: float
    size: int
    dropout: float
    circles: tuple[tuple[int, int], ...]

    def init(self, key: jax.Array) -> _Params:
        width = self.spaces.observation.size
        nothing = jnp.zeros((len(self._terms), width + 1))
        return _Params(nothing, Extent.empty(width + 1), Extent.empty(width))

    def update(self, params: _Params, sample: Sequences, key: jax.Array, step: jax.Array) -> Any:
        """Fits afresh, to this sample alone."""
        data = Flat.of(sample, self.spaces)
        library = self._library(data.observation, data.action)
        target = jnp.column_stack([data.reached - data.observation, data.reward])
        fit = functools.partial(regression.sparse, threshold=self.threshold, ridge=self.ridge)

        def member(key: jax.Array) -> jax.Array:
            resampling, dropping = jax.random.split(key)
            rows = jax.random.randint(resampling, (len(target),), 0, len(target))
            kept = jax.random.uniform(dropping, (len(self._terms), 1)) >= self.dropout
            return fit(library[rows], target[rows], kept)

        median = jnp.median(jax.lax.map(member, jax.random.split(key, self.size)), axis=0)
        # Members make up for a dropped term in different ways, so the median only chooses terms.
        fitted = fit(library, target, median != 0)
        new = _Params(
            jnp.where(jnp.isfinite(fitted).all(), fitted, params.coefficients),
            params.seen.add(jnp.column_stack([data.reached, data.reward])),
            params.alive.add(data.reached, ~data.terminated[:, None]),
        )
        error = ((library @ fitted - target) ** 2).mean(axis=0) / (target.var(axis=0) + 1e-10)
        return new, {"model_error": error, "terms": (fitted != 0).sum()}

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array, params: _Params) -> Step:
        library = self._library(state.ravel(), self.spaces.action.vector(action))
        change = jnp.matmul(library, params.coefficients, precision="highest")
        outcome = params.seen.clip(jnp.append(state, 0) + change)
        reached, (low, high) = outcome[:-1], params.alive
        for pair in map(np.array, self.circles):
            reached = reached.at[pair].divide(jnp.linalg.norm(reached[pair]) + 1e-8)
        # An edge of the data is fatal if the only steps beyond it ended their episodes.
        below = (reached < low) & (params.seen.low[:-1] < low)
        above = (reached > high) & (params.seen.high[:-1] > high)
        reached = reached.reshape(state.shape)
        return Step(reached, reached, outcome[-1], (below | above).any())

    def describe(self, params: _Params) -> str:
        width = self.spaces.observation.size
        names = [
            *(f"x{i}" for i in range(width)),
            *(f"u{i}" for i in range(self.spaces.action.size)),
        ]
        lines, sides = [], [*(f"{name}' - {name}" for name in names[:width]), "reward"]
        for side, column in zip(sides, np.asarray(params.coefficients).T, strict=True):
            used = ((value, term) for value, term in zip(column, self._terms, strict=True) if value)
            terms = (" ".join([f"{value:+.4g}", *(names[i] for i in term)]) for value, term in used)
            lines.append(f"{side} = {' '.join(terms) or 0}\n")
        return "".join(lines)

    def _library(self, observation: jax.Array, action: jax.Array) -> jax.Array:
        """`[..., term]`."""
        factors = jnp.concatenate([observation, action, jnp.ones_like(action[..., :1])], axis=-1)
        products = (math.prod(factors[..., i] for i in term or (-1,)) for term in self._terms)
        return jnp.stack([jnp.asarray(product) for product in products], axis=-1)

    @functools.cached_property
    def _terms(self) -> list[tuple[int, ...]]:
        """Each as its factors, numbering the observation's entries and then the action's."""
        width, space = self.spaces.observation.size, self.spaces.action
        choose = functools.partial(itertools.combinations_with_replacement, range(width))
        plain = [term for power in range(self.degree + 1) for term in choose(power)]
        discrete = isinstance(space, Discrete)  # whose one-hot entries add up to the constant
        controls = range(width + discrete, width + space.size)
        squares = [] if discrete else [(u, u) for u in controls]
        return plain + [(*term, u) for u in controls for term in plain] + squares


def sindy(
    spaces: Spaces,
    *,
    degree: Count = 2,
    threshold: NonNegative = 7e-3,
    ridge: Positive = 1e-6,
    size: Count = 20,
    dropout: Fraction = 0.02,
    circles: Sequence[Sequence[Natural]] = (),
) -> WorldModel:
    """The change of the observation, and the reward, as sums of a few terms.

    The terms are the observation's monomials up to `degree`, those times each entry of the action,
    and each entry squared. `size` fits, to resampled rows and without a share `dropout` of the
    terms, vote on which to keep. `threshold` is the least coefficient, in the data's units, and
    `ridge` is relative to each term's mean square. `circles` lists (cosine, sine) pairs of entries.
    """
    width = spaces.observation.size
    if (terms := math.comb(width + degree, degree) * (spaces.action.size + 1)) > _MOST_TERMS:
        raise UserError(
            f"SINDy would need about {terms} terms here, and takes {_MOST_TERMS}. "
            "Lower its degree, or use the model ensemble."
        )
    pairs: Any = tuple(map(tuple, circles))
    if any(len(set(pair)) != 2 or max(pair) >= width for pair in pairs):
        raise UserError(f"circles must be pairs of entries below {width}, not {circles}.")
    return _Sindy(spaces, degree, threshold, ridge, size, dropout, pairs)
