"""A control network: a torso and one linear layer, with or without memory."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.models.dense import dense
from jaxrl.models.torsos import Recurrent

Params = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Net:
    """Memory is `[batch, width]`, and `()` for a torso that has none.

    Attributes:
      torso: a Flax module from `[batch, ...]` inputs to `[batch, feature]`, or a `Recurrent`.
      outputs: the width of the last layer.
      scale: of that layer's starting weights.
    """

    torso: nn.Module | Recurrent
    outputs: int
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.torso, nn.Module | Recurrent):
            raise UserError(f"A torso must be a Flax Linen module, not {self.torso!r:.60}.")

    @property
    def is_recurrent(self) -> bool:
        return isinstance(self.torso, Recurrent)

    def init(self, key: jax.Array, *shapes: tuple[int, ...]) -> Params:
        """For inputs of these shapes, each without its batch axis."""
        keys, params = jax.random.split(key, 3), {}
        try:
            inspect.signature(self._encoder.__call__).bind(*shapes)
        except TypeError:
            raise UserError("A critic's torso is called with (observation, action).") from None
        x, params["encoder"] = self._encoder.init_with_output(
            keys[0], *(jnp.zeros((1, *s)) for s in shapes)
        )
        if others := set(params["encoder"]) - {"params"}:
            raise UserError(f"A torso may hold only params, not {min(others)}. Try LayerNorm.")
        if isinstance(self.torso, Recurrent):
            (_, x), params["cell"] = self.torso.cell.init_with_output(keys[1], self.memory(1), x)
        return params | {"head": self._head.init(keys[2], x)}

    def memory(self, batch: int) -> Any:
        return (
            jnp.zeros((batch, self.torso.cell.features))
            if isinstance(self.torso, Recurrent)
            else ()
        )

    def __call__(self, params: Params, *inputs: jax.Array) -> jax.Array:
        """`[batch, outputs]`, for agents that learn from single transitions."""
        if self.is_recurrent:
            raise UserError(
                "This agent cannot train a recurrent torso. control/ppo and control/drqn can."
            )
        return self.step(params, (), *inputs)[1]

    def step(self, params: Params, memory: Any, *inputs: jax.Array) -> tuple[Any, jax.Array]:
        """The new memory, and `[batch, outputs]`."""
        x = self._encoder.apply(params["encoder"], *inputs)
        if isinstance(self.torso, Recurrent):
            memory, x = self.torso.cell.apply(params["cell"], memory, x)
        return memory, jnp.asarray(self._head.apply(params["head"], x))

    def unroll(
        self, params: Params, memory: Any, observation: jax.Array, first: jax.Array
    ) -> tuple[Any, jax.Array]:
        """The memory and outputs after each of `[time, batch]` steps, forgetting where `first`."""
        flat = self._encoder.apply(params["encoder"], jax.lax.collapse(observation, 0, 2))
        x, memories = jnp.reshape(jnp.asarray(flat), (*first.shape, -1)), ()
        if isinstance(torso := self.torso, Recurrent):

            def remember(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> Any:
                return torso.cell.apply(params["cell"], memory * ~now[1][:, None], now[0])

            x = memories = jax.lax.scan(remember, memory, (x, first))[1]
        outputs = jnp.asarray(self._head.apply(params["head"], jax.lax.collapse(x, 0, 2)))
        return memories, outputs.reshape(*first.shape, -1)

    def unroll_ahead(
        self, params: Params, memory: Any, observation: Any, first: Any, next_observation: Any
    ) -> tuple[jax.Array, jax.Array]:
        """`unroll`'s outputs, and those for what each step led to.

        The latter come from each step's own memory, since the next step may be another episode's.
        """
        after, now = self.unroll(params, memory, observation, first)
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (after, next_observation))
        return now, self.step(params, *flat)[1].reshape(now.shape)

    @property
    def _encoder(self) -> nn.Module:
        return self.torso.encoder if isinstance(self.torso, Recurrent) else self.torso

    @property
    def _head(self) -> nn.Module:
        return dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.scale), parent=None)
