"""The one place where per-token terms become numbers.

Shares are worked out once on the whole batch. Any split of it into micro-batches then only sums,
so the pieces add up to the whole.
"""

import dataclasses
from collections.abc import Callable, Mapping

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.ops.aggregations import token_mean

Aggregation = Callable[[jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Term:
    """An unreduced part of a loss.

    Attributes:
      values: `[sequence, token]`, to be minimised.
      mask: `[sequence, token]`, the tokens that count. It sets the denominator, which is fixed
        before the model runs, so it cannot depend on the model's current outputs.
      aggregation: one of `jaxrl.ops.aggregations`, or a function like them.
      coefficient: multiplies the term in the loss. With `None` the term is only logged.
    """

    values: jax.Array
    mask: jax.Array
    _: dataclasses.KW_ONLY
    aggregation: Aggregation = token_mean
    coefficient: ArrayLike | None = 1.0


def shares(terms: Mapping[str, Term], group: jax.Array) -> dict[str, jax.Array]:
    """Each token's share in each term, `[sequence, token]`, from the whole batch's masks."""
    return {name: term.aggregation(term.mask.astype(bool), group) for name, term in terms.items()}


def reduce_whole(
    **terms: tuple[jax.Array, ArrayLike | None],
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """`reduce` for a batch that is neither padded nor split, from `(values, coefficient)` pairs."""
    return reduce_where(jnp.ones(next(iter(terms.values()))[0].shape, bool), **terms)


def reduce_where(
    mask: jax.Array, **terms: tuple[jax.Array, ArrayLike | None]
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """As `reduce_whole`, over the steps of one `mask`."""
    made = {name: Term(values, mask, coefficient=own) for name, (values, own) in terms.items()}
    return reduce(made, shares(made, jnp.arange(len(mask))))


def reduce(
    terms: Mapping[str, Term], shares: Mapping[str, jax.Array], weight: ArrayLike = 1.0
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """What these sequences add to the loss, and to each term's logged value.

    `weight` `[sequence, token]` scales tokens in the loss. It leaves denominators and logs alone.
    """
    loss, logged = jnp.zeros(()), {}
    for name, term in terms.items():
        share = shares[name]
        chex.assert_equal_shape([term.values, term.mask, share], custom_message=f"term {name!r}")
        values = jnp.where(share != 0, term.values, 0) * share
        logged[name] = values.sum()
        if term.coefficient is not None:
            loss += term.coefficient * (values * weight).sum()
    return loss, logged
