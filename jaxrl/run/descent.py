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
    weights: Any  # in float32
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True)
class Descent:
    """`step` is the run's, which is what schedules among the optimiser's options count."""

    optimizer: Optimizer
    max_grad_norm: float | None = None

    def init(self, weights: Any) -> Trainable:
        return Trainable(weights, self._at(0).init(weights))

    def apply(self, old: Trainable, grads: Any, step: Any) -> Trainable:
        if self.max_grad_norm is not None:
            grads = optax.tree.scale(
                jnp.minimum(1, self.max_grad_norm / optax.tree.norm(grads)), grads
            )
        changes, optimizer = self._at(step).update(grads, old.optimizer, old.weights)
        return Trainable(optax.apply_updates(old.weights, changes), optimizer)

    def minimise(
        self, old: Trainable, loss: Callable[[Any], tuple[jax.Array, Any]], step: Any
    ) -> tuple[Trainable, Any]:
        """One update on `loss(weights) -> (value, extras)`. Returns the extras too."""
        grads, extras = jax.grad(loss, has_aux=True)(old.weights)
        return self.apply(old, grads, step), extras

    def _at(self, step: Any) -> optax.GradientTransformation:
        maker = self.optimizer  # outside a config it is a plain function
        made = maker.at(step)() if isinstance(maker, Part) else maker()
        if not isinstance(made, optax.GradientTransformation):
            raise UserError(
                f"The optimizer {getattr(maker, 'name', maker)} gives no Optax optimiser."
            )
        return made
