"""A frozen model under a controller, whose code changes its residual stream at one depth."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.data.replay import Sequences
from jaxrl.models import torsos
from jaxrl.models.nets import Net, Params
from jaxrl.models.observers import Memory, Observer
from jaxrl.papers.internal_rl.pretraining import unit


class Mind(NamedTuple):
    """`[batch, ...]`: the base's memory, its latest `stream`, and the controller's own memory."""

    memory: Memory
    stream: jax.Array
    history: jax.Array
    code: jax.Array


@dataclasses.dataclass(frozen=True)
class Steering:
    """`base` is the model's weights, and `own` the controller's."""

    net: Observer
    depth: int
    code: int
    rank: int
    hidden: int

    def init(self, key: jax.Array) -> Params:
        keys, width = jax.random.split(key, 4), self.net.transformer.width
        return {
            "cell": self._cell.init(keys[0], jnp.zeros(self.hidden), jnp.zeros(width)),
            "switch": self._switch.init(keys[1], (width,), (self.hidden,), (self.code,)),
            "decoder": self._decoder.init(keys[2], (self.code,)),
            "down": jax.random.normal(keys[3], (width, self.rank)),
        }

    def switch(self, own: Params, stream: Any, history: Any, code: Any) -> jax.Array:
        """`[batch]` logits of taking a new code, given the last step's `history` and `code`."""
        return self._switch(own["switch"], unit(stream), history, code)[:, 0]

    def control(self, own: Params, stream: jax.Array, code: jax.Array) -> jax.Array:
        """`e + U(z) e`, on any leading axes. A hypernetwork gives both low-rank factors of U."""
        made = self._decoder(own["decoder"], code.reshape(-1, self.code))
        made = made.reshape(*stream.shape[:-1], 2, -1, self.rank)
        down, up = own["down"] + made[..., 0, :, :], made[..., 1, :, :]
        narrow = (stream[..., None] * down).sum(axis=-2) * stream.shape[-1] ** -0.5
        return stream + (up * narrow[..., None, :]).sum(axis=-1)

    def histories(self, own: Params, stream: jax.Array, first: jax.Array) -> jax.Array:
        """`[batch, time, hidden]`: what each step remembers of those before it."""

        def one(history: jax.Array, now: Any) -> Any:
            history *= ~now[1][:, None]
            return self._cell.apply(own["cell"], history, now[0])[0], history

        blank = jnp.zeros((len(first), self.hidden))
        return jax.lax.scan(one, blank, (unit(stream).swapaxes(0, 1), first.T))[1].swapaxes(0, 1)

    def logits(
        self, base: Params, own: Params, stream: jax.Array, code: jax.Array, sample: Sequences
    ) -> jax.Array:
        """`[batch, time, action]`."""
        view, upper = self.net.packed(sample.steps.first), slice(self.depth, None)
        stream, _ = self.net.through(base, self.control(own, stream, code), view, upper)
        return self.net.heads(base, stream)[0]

    def blank(self, batch: int) -> Mind:
        sizes = self.net.transformer.width, self.hidden, self.code
        return Mind(self.net.memory(batch), *(jnp.zeros((batch, size)) for size in sizes))

    def perceive(
        self, base: Params, own: Params, mind: Mind, observation: jax.Array
    ) -> tuple[Mind, jax.Array]:
        """The first half of a step. It also gives the switch, which is 1 as an episode begins."""
        (cache, age), stream = mind.memory, self.net.embed(base, observation[:, None])
        stream, cache = self.net.through(
            base, stream, self.net.onward(age), slice(self.depth), cache
        )
        switch = jax.nn.sigmoid(self.switch(own, stream[:, 0], mind.history, mind.code))
        mind = mind._replace(memory=Memory(cache, age), stream=stream[:, 0])
        return mind, jnp.where(age == 0, 1, switch)

    def decide(self, base: Params, own: Params, mind: Mind) -> tuple[Mind, jax.Array]:
        """The second half, under the mind's code. It also gives the actions' logits."""
        (cache, age), upper = mind.memory, slice(self.depth, None)
        stream = self.control(own, mind.stream, mind.code)[:, None]
        stream, cache = self.net.through(base, stream, self.net.onward(age), upper, cache)
        history: Any = self._cell.apply(own["cell"], mind.history, unit(mind.stream))[0]
        mind = mind._replace(memory=Memory(cache, age + 1), history=history)
        return mind, self.net.heads(base, stream)[0][:, 0]

    @functools.cached_property
    def _cell(self) -> nn.GRUCell:
        return nn.GRUCell(self.hidden, parent=None)

    @functools.cached_property
    def _switch(self) -> Net:
        return Net(torsos.mlp(widths=[self.hidden], activation="relu"), 1, scale=0.1)

    @functools.cached_property
    def _decoder(self) -> Net:
        size = 2 * self.net.transformer.width * self.rank
        return Net(torsos.mlp(widths=[self.hidden], activation="relu"), size, scale=0.1)
