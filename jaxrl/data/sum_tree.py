"""Draws indices in proportion to weights that keep changing.

A tree is a tuple of levels from the leaves up, each `[node, child]`. Sums are recomputed from their
children and never adjusted, so rounding cannot build up.
"""

import jax
import jax.numpy as jnp

Tree = tuple[jax.Array, ...]
_FAN_OUT = 32  # a million weights are four levels deep


def empty(size: int) -> Tree:
    nodes = -(-size // _FAN_OUT)
    return (jnp.zeros((nodes, _FAN_OUT)), *(empty(nodes) if nodes > 1 else ()))


def assign(tree: Tree, index: jax.Array, weight: jax.Array) -> Tree:
    """Sets `[count]` weights. An index that stands twice gets the larger."""
    levels = []
    for level in tree:
        index, child = jnp.divmod(index, _FAN_OUT)
        levels.append(level.at[index, child].set(0).at[index, child].max(weight))
        weight = levels[-1][index].sum(axis=1)
    return tuple(levels)


def draw(tree: Tree, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """`[count]` indices and their weights. One of weight 0 is never drawn."""
    index = jnp.zeros(count, int)
    for level, chance in zip(tree[::-1], jax.random.uniform(key, (len(tree), count)), strict=True):
        weights = level[index]
        totals = jnp.cumsum(weights, axis=1)
        begun = totals - weights <= chance[:, None] * totals[:, -1:]
        child = jnp.where(begun & (weights > 0), jnp.arange(_FAN_OUT), 0).max(axis=1)
        index = index * _FAN_OUT + child
    # A sum, where a gather could be put off until after the next `assign`, and so copy the tree.
    return index, jnp.where(child[:, None] == jnp.arange(_FAN_OUT), weights, 0).sum(axis=1)
