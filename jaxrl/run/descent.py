"""Weights with their optimiser, and the step that moves them."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.errors import UserError
from jaxrl.run.parts import Coefficient, Part, Slot

Optimizer = Annotated[Any, Slot(optax.__name__, annotations={"learning_rate": Coefficient})]


class Trainable(NamedTuple):
    """`skipped` counts the updates that were not finite: `[in all, in a row]`."""

    weights: Any  # in float32
    optimizer: optax.OptState
    skipped: Any


@dataclasses.dataclass(frozen=True)
class Descent:
    """`step` is the run's, which is what schedules among the optimiser's options count.

    `large` skips by a branch. A select is quicker, but XLA copies the optimiser's state for it.
    """

    optimizer: Optimizer
    max_grad_norm: float | None = None
    large: bool = False

    def init(self, weights: Any) -> Trainable:
        return Trainable(weights, self._at(0).init(weights), jnp.zeros(2, int))

    def apply(
        self, old: Trainable, grads: Any, step: Any, loss: Any = 0.0, **extras: Any
    ) -> Trainable:
        """One update, which is skipped unless the loss and the gradient are finite.

        `extras` go to an optimiser that takes any.
        """
        norm = optax.tree.norm(grads)

        def move(old: Trainable) -> Trainable:
            limit = self.max_grad_norm
            own = grads if limit is None else optax.tree.scale(jnp.minimum(1, limit / norm), grads)
            rule = optax.with_extra_args_support(self._at(step))
            changes, optimizer = rule.update(own, old.optimizer, old.weights, **extras)
            weights = optax.apply_updates(old.weights, changes)
            return Trainable(weights, optimizer, old.skipped * jnp.array([1, 0]))

        def skip(old: Trainable) -> Trainable:
            return old._replace(skipped=old.skipped + 1)

        finite = jnp.isfinite(norm) & jnp.isfinite(loss)
        if self.large:
            return jax.lax.cond(finite, move, skip, old)
        moved = move(old)
        finite &= jnp.isfinite(
            optax.tree.sum(moved.weights)
        )  # a rate or an epsilon can be at fault
        return optax.tree.where(finite, moved, skip(old))

    def minimise(
        self, old: Trainable, loss: Callable[[Any], tuple[jax.Array, Any]], step: Any
    ) -> tuple[Trainable, Any]:
        """One update on `loss(weights) -> (value, extras)`. Returns the extras too."""
        (value, extras), grads = jax.value_and_grad(loss, has_aux=True)(old.weights)
        return self.apply(old, grads, step, value), extras

    def _at(self, step: Any) -> optax.GradientTransformation:
        maker = self.optimizer  # outside a config it is a plain function
        made = maker.at(step)() if isinstance(maker, Part) else maker()
        if not isinstance(made, optax.GradientTransformation):
            raise UserError(
                f"The optimizer {getattr(maker, 'name', maker)} gives no Optax optimiser."
            )
        return made


def skips(state: Any) -> list[Any]:
    """The `skipped` of each `Trainable` within a pytree."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Trainable))
    return [node.skipped for node in nodes if isinstance(node, Trainable)]
