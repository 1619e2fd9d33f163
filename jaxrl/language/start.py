"""A run's starting model: the weights to train from it, and its frozen copy."""

import dataclasses

import jax
import numpy as np

from jaxrl.language.handover import Handover
from jaxrl.language.policy import Policy, Weights
from jaxrl.models.adapters import Params
from jaxrl.models.language_model import LanguageModel

_MODEL, _ADAPTERS = range(2)  # the first random streams that a run's key is folded into


@dataclasses.dataclass(frozen=True)
class Start:
    """`shapes` are those of the model's parameters. Each `key` is the run's."""

    model: LanguageModel
    shapes: Params
    policy: Policy
    handover: Handover
    _held: dict[bytes, list[Weights]] = dataclasses.field(default_factory=dict)

    def trainable(self, key: jax.Array) -> Weights:
        """In float32, and in their shards."""
        placement, load = self.policy.placement, self.model.load_scorer
        if self.policy.lora:
            weights = placement.make(lambda key: self.among(key, self.shapes), key)
        else:
            head = placement.make(lambda: self.policy.new_head(self.shapes))
            weights = {"params": self.base(key, "float32")} | head
        return weights | placement.load({"value": {"kernel": load()}} if load else {}, "float32")

    def among(self, key: jax.Array, params: Params) -> Weights:
        """What is trained: `params`, or else new adapters for them, and any value head."""
        head = self.policy.new_head(params)
        if lora := self.policy.lora:
            return {"lora": lora.init(jax.random.fold_in(key, _ADAPTERS), params)} | head
        return {"params": params} | head

    def frozen(self, key: jax.Array, *, for_sampler: bool = False) -> Weights:
        """The base under LoRA, and the reference. One copy serves both."""
        name, held = np.asarray(jax.random.key_data(key)).tobytes(), self._held
        if name not in held:
            held.clear()
            held[name] = [{"params": self.base(key, self.policy.dtype)}]
        if for_sampler and len(held[name]) == 1:
            held[name].append(self.handover(held[name][0]))
        return held[name][for_sampler]

    def base(self, key: jax.Array, dtype: str) -> Params:
        if self.model.load:
            return self.policy.placement.load(self.model.load(), dtype)

        def drawn(key: jax.Array) -> Params:
            params = self.model.network.init(jax.random.fold_in(key, _MODEL))
            return jax.tree.map(lambda leaf: leaf.astype(dtype), params)

        return self.policy.placement.make(drawn, key)
