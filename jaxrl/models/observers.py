"""The language model's transformer, reading an episode's observations instead of tokens."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.models import dense
from jaxrl.models.attention import Attend, KeyValues, over_segments
from jaxrl.models.nets import Params
from jaxrl.models.transformer import Transformer


class Memory(NamedTuple):
    """A ring of `[batch, layer, kv_head, context, dim]`, and the `[batch]` steps so far."""

    cache: KeyValues
    age: jax.Array


class View(NamedTuple):
    """Where `[batch, time]` steps stand, and which others each of them sees."""

    positions: jax.Array
    attend: Attend


@dataclasses.dataclass(frozen=True)
class Observer:
    """It acts as a `Net` does. Its stream can also be read and changed between any two layers.

    Attributes:
      transformer: whose vocabulary is the entries of an observation.
      outputs: the width of the head that `step` and `unroll` give.
      context: how many steps of its own episode a step sees, itself included.
    """

    transformer: Transformer
    outputs: int
    context: int

    def init(self, key: jax.Array, *shapes: tuple[int, ...]) -> Params:
        params, width = self.transformer.init(key), self.transformer.width
        # Started this small, the layers do not drown the observation.
        layers = jax.tree.map(lambda w: w * 0.1**0.5 if w.ndim == 3 else w, params["layers"])
        own = {"embedding": 10 * params["embedding"], "outputs": jnp.zeros((width, self.outputs))}
        return params | own | {"layers": layers}

    def embed(self, params: Params, observation: jax.Array) -> jax.Array:
        """The stream `[batch, time, width]` before any layer, from `[batch, time, ...]`."""
        return dense.product(jax.lax.collapse(observation, 2), params["embedding"])

    def through(
        self, params: Params, stream: jax.Array, view: View, layers: slice, cache: Any = None
    ) -> tuple[jax.Array, Any]:
        return self.transformer.through({"params": params}, stream, *view, cache, layers=layers)

    def heads(self, params: Params, stream: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From the last layer's stream: the outputs, and a forecast of the flat observation."""
        normed = self.transformer.normed({"params": params}, stream)
        return dense.product(normed, params["outputs"]), dense.product(normed, params["head"].T)

    def packed(self, first: jax.Array) -> View:
        """For `[batch, time]` steps, among which an episode begins at each `first`."""
        chex.assert_rank(first, 2)
        time, episode = jnp.arange(first.shape[1]), first.cumsum(axis=1)
        back = time[:, None] - time
        visible = (episode[:, :, None] == episode[:, None]) & (back >= 0) & (back < self.context)

        def attend(cache: None, layer: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
            own = KeyValues(k.swapaxes(1, 2), v.swapaxes(1, 2))
            return over_segments(q[:, None], [(own, visible[:, None])])[:, 0], cache

        return View(jnp.broadcast_to(time, first.shape), attend)

    def onward(self, age: jax.Array) -> View:
        """For one more step of each of `[batch]` episodes, through a `Memory`'s cache."""
        rows, visible = jnp.arange(age.shape[0]), jnp.arange(self.context) <= age[:, None]

        def attend(cache: KeyValues, layer: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
            def write(old: jax.Array, new: jax.Array) -> jax.Array:
                return old.at[rows, layer, :, age % self.context].set(new[:, 0])

            cache = jax.tree.map(write, cache, KeyValues(k, v))
            own = jax.tree.map(lambda stack: stack[:, layer], cache)
            return over_segments(q[:, None], [(own, visible[:, None, None])])[:, 0], cache

        return View(age[:, None], attend)

    def memory(self, batch: int) -> Memory:
        net = self.transformer
        blank = jnp.zeros((batch, net.layers, net.kv_heads, self.context, net.head_dim))
        return Memory(KeyValues(blank, blank), jnp.zeros(batch, int))

    def step(
        self, params: Params, memory: Memory, observation: jax.Array
    ) -> tuple[Memory, jax.Array]:
        stream, view = self.embed(params, observation[:, None]), self.onward(memory.age)
        stream, cache = self.through(params, stream, view, slice(None), memory.cache)
        return Memory(cache, memory.age + 1), self.heads(params, stream)[0][:, 0]

    def unroll(
        self, params: Params, memory: Any, observation: jax.Array, first: jax.Array
    ) -> tuple[None, jax.Array]:
        """`[time, batch]` outputs, which are right only in episodes that begin among them."""
        stream = self.embed(params, observation.swapaxes(0, 1))
        stream, _ = self.through(params, stream, self.packed(first.T), slice(None))
        return None, self.heads(params, stream)[0].swapaxes(0, 1)
