"""What is fixed about a run's sampling: its shapes, its caches, and its copy of the weights."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.language.batch import bucket
from jaxrl.language.decoding import Decoder
from jaxrl.language.policy import Policy, Weights
from jaxrl.models import caches
from jaxrl.models.attention import KeyValues
from jaxrl.models.transformer import apart
from jaxrl.run import memory


class Shape(NamedTuple):
    """Groups are cut into pieces of `piece` sequences, which are dealt to the `rows` in turn.

    Each row has `slots`, and a table of `prompts`, of which it computes `at_once`.
    """

    rows: int
    slots: int
    piece: int
    prompts: int
    at_once: int


@dataclasses.dataclass(frozen=True)
class Sampler:
    decoder: Decoder
    max_new_tokens: int
    sample_batch: int

    @property
    def policy(self) -> Policy:
        return self.decoder.policy

    @property
    def to_fit(self) -> str:
        wider = ["raise config.sample_mesh.model"] * self.policy.can_widen
        fewer = "lower config.sample_batch or config.max_new_tokens"
        return ", ".join([fewer, *wider, "or take more devices"])

    @functools.cached_property
    def guard(self) -> memory.Guard:
        return memory.Guard("Sampling", self.to_fit, self.policy.placement.mesh)

    def for_decoding(self, weights: Weights) -> Weights:
        """On a CPU, a quicker copy. It takes the room that a gradient will, so not with LoRA."""
        if not self.decoder.streams or self.policy.lora or "lora" in weights:
            return weights
        params = weights["params"]
        with memory.explained(self.to_fit):
            return weights | {"params": params | {"layers": apart(params["layers"])}}

    def shape(self, groups: int, size: int) -> Shape:
        """If every sequence can have a slot, each row has one prompt, which is quickest to read."""
        shards = self.policy.placement.batch_shards

        def each(piece: int) -> int:
            return -(-groups * (size // piece) // shards)

        piece = min((n for n in range(size, 0, -1) if size % n == 0), key=lambda n: n * each(n))
        pieces, slots = bucket(each(piece), 1), self.sample_batch
        if piece * each(piece) <= slots:
            return Shape(shards * min(slots // piece, pieces), piece, piece, 1, 1)
        at_once = -(-slots // piece)
        return Shape(shards, slots, piece, min(pieces, slots - 1 + at_once), at_once)

    def abstract_caches(self, shape: Shape, width: int) -> tuple[KeyValues, ...]:
        """The table of prompts, and the slots' own."""
        net, made = self.policy.network, []
        for sizes in ((shape.prompts, width), (shape.slots, self.max_new_tokens)):
            whole = shape.rows, net.layers, net.kv_heads, *sizes, net.head_dim
            one = jax.ShapeDtypeStruct(whole, self.policy.dtype)
            one = one.update(sharding=self.policy.placement.laid(one, *caches.LAYOUT))
            made.append(KeyValues(one, one))
        return tuple(made)

    def empty_caches(self, shape: Shape, width: int) -> tuple[KeyValues, ...]:
        abstract = self.abstract_caches(shape, width)
        mesh = self.policy.placement.mesh
        memory.require(memory.bytes_of(abstract), "Sampling's cache", self.to_fit, mesh)
        with memory.explained(self.to_fit):
            return _zeros(abstract)()


@functools.cache
def _zeros(abstract: Any) -> Any:
    return jax.jit(
        lambda: jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), abstract),
        out_shardings=jax.tree.map(lambda x: x.sharding, abstract),
    )
