"""Critics that take an observation and an action."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.control import targets
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos, value_heads
from jaxrl.models.nets import Net
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count, Function, Positive, Slot

__all__ = ["ensemble"]

CriticPart = Annotated[Function, Slot(__name__, inputs=("spaces",))]
WIDE = functools.partial(torsos.mlp, widths=(256, 256), activation="relu")
ADAM = functools.partial(optax.adam, learning_rate=3e-4)


class Tracked(NamedTuple):
    """A network in training, and the target weights that follow it."""

    online: Trainable
    target: Any

    @classmethod
    def start(cls, descent: Descent, weights: Any) -> "Tracked":
        return cls(descent.init(weights), weights)

    def track(self, rate: Any) -> "Tracked":
        return self._replace(
            target=optax.incremental_update(self.online.weights, self.target, rate)
        )


@dataclasses.dataclass(frozen=True)
class Ensemble:
    spaces: Spaces
    net: Net
    head: value_heads.ValueHead
    returns: targets.NStep
    descent: Descent
    size: int
    subset: int

    def init(self, key: jax.Array) -> Tracked:
        shapes = self.spaces.observation.shape, (self.spaces.action.size,)
        # Not `vmap`, under which orthogonal initialisers can deadlock on a CPU.
        members = jax.lax.map(lambda k: self.net.init(k, *shapes), jax.random.split(key, self.size))
        return Tracked.start(self.descent, members)

    def values(self, weights: Any, observation: jax.Array, action: jax.Array) -> jax.Array:
        """`[member, batch]`."""
        return self.head.mean(self._outputs(weights, observation, action))

    def lowest(
        self, state: Tracked, observation: jax.Array, action: jax.Array, key: jax.Array
    ) -> jax.Array:
        """`[batch]`: the least value among a random subset of the targets."""
        judges = state.target
        if self.subset < self.size:
            chosen = jax.random.permutation(key, self.size)[: self.subset]
            judges = jax.tree.map(lambda stack: stack[chosen], judges)
        return self.values(judges, observation, action).min(axis=0)

    def fit(
        self,
        state: Tracked,
        sample: Sequences,
        onward: jax.Array,
        step: jax.Array,
        penalty: Callable[[Any, jax.Array], Any] = lambda weights, q: (0, {}),
    ) -> tuple[Tracked, dict[str, jax.Array]]:
        """One update, given the `[batch]` value of where each of `returns(sample)` ends.

        `penalty(weights, values)` gives more `[member, batch]` losses, and metrics.
        """
        backup = self.returns(sample)
        target = backup.reward + backup.discount * onward

        def loss(weights: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
            outputs = self._outputs(weights, backup.observation, backup.action)
            losses, q = self.head.loss(outputs, target), self.head.mean(outputs)
            logged = {"critic_loss": losses, "q": q, "td_error": jnp.abs(q - target).mean(axis=0)}
            extra, more = penalty(weights, q)
            return ((losses + extra).sum(axis=0) * sample.weight).mean(), logged | more

        online, metrics = self.descent.minimise(state.online, loss, step)
        return state._replace(online=online), metrics

    def _outputs(self, weights: Any, observation: jax.Array, action: jax.Array) -> jax.Array:
        # A copy for each member: shared inputs make one wide matmul, and then a transposition.
        members = len(jax.tree.leaves(weights)[0])
        action = self.spaces.action.vector(action) if action.ndim == 1 else action
        copies = (jnp.broadcast_to(x, (members, *x.shape)) for x in (observation, action))
        return jax.vmap(self.net)(weights, *copies)


def ensemble(
    spaces: Spaces,
    *,
    size: Count = 2,
    subset: Count = 2,
    torso: torsos.Torso = WIDE,
    value: value_heads.Value = value_heads.squared_error,
    returns: targets.Returns = targets.n_step,
    optimizer: Optimizer = ADAM,
    max_grad_norm: Positive | None = None,
) -> Ensemble:
    """`size` critics, all fitted to the lowest value among a random `subset` of their targets."""
    if subset > size:
        raise UserError(f"The critic's subset ({subset}) exceeds its size ({size}).")
    head, descent = value(), Descent(optimizer, max_grad_norm)
    return Ensemble(spaces, Net(torso(), head.size), head, returns(), descent, size, subset)
