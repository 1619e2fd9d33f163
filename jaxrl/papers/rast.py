"""RAST, arXiv 2506.15710: adds to a large model's logits what RL changed in a small one's."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.models import Attend, LanguageModel, Network, sources
from jaxrl.models.adapters import Params

__all__ = ["transfer"]


def transfer(
    *, large: sources.Model, small: sources.Model, tuned: sources.Model, strength: float = 1.0
) -> LanguageModel:
    """A model whose logits are `large + strength * (tuned - small)`. It needs no training."""
    given = {"large": large, "small": small, "tuned": tuned}
    models: dict[str, Any] = {name: sources.checked(one, name) for name, one in given.items()}
    if untrained := [name for name, one in models.items() if not one.load or one.load_scorer]:
        raise UserError(f"RAST's {untrained[0]} model must be a language model with weights.")

    def tokenizer() -> Any:
        words = {name: one.tokenizer.backend.get_vocab() for name, one in models.items()}
        if unlike := [name for name in words if words[name] != words["large"]]:
            raise UserError(f"RAST's large and {unlike[0]} models must have the same vocabulary.")
        return models["large"].tokenizer

    nets = [one.network for one in models.values()]
    members = tuple(zip(models, nets, (1, -strength, strength), strict=True))
    sizes: Any = {"vocab_size": min, "layers": sum, "kv_heads": max, "head_dim": max}
    return LanguageModel(
        network=_Sum(
            members, **{k: pick(getattr(n, k) for n in nets) for k, pick in sizes.items()}
        ),
        tokenizer=tokenizer,
        load=lambda: {name: one.load() for name, one in models.items()},
        fingerprint=lambda: " ".join(one.digest() for one in models.values()),
    )


@dataclasses.dataclass(frozen=True)
class _Sum:
    """Networks side by side, with names and weights. Their layers share one padded cache."""

    members: tuple[tuple[str, Network, float], ...]
    vocab_size: int
    layers: int
    kv_heads: int
    head_dim: int

    def init(self, key: jax.Array) -> Params:
        return {name: network.init(key) for name, network, _ in self.members}

    def apply(
        self,
        variables: Params,
        tokens: Any,
        positions: Any,
        attend: Attend,
        cache: Any = None,
        **kw: Any,
    ) -> tuple[jax.Array, Any]:
        states, first = [], 0
        for name, network, weight in self.members:
            padded = functools.partial(self._attend, attend, first)
            own, cache = network.apply(_of(name, variables), tokens, positions, padded, cache, **kw)
            states.append(weight * own)
            first += network.layers
        return jnp.concatenate(states, axis=-1), cache

    def head(self, variables: Params) -> jax.Array:
        heads = [network.head(_of(name, variables)) for name, network, _ in self.members]
        return jnp.concatenate([head[: self.vocab_size] for head in heads], axis=1)

    def _attend(
        self, attend: Attend, first: int, cache: Any, layer: Any, q: Any, k: Any, v: Any
    ) -> Any:
        (heads, size), kv_heads = q.shape[2:], k.shape[2]

        def pad(x: jax.Array) -> jax.Array:
            more = x.shape[2] // kv_heads * (self.kv_heads - kv_heads)
            return jnp.pad(x, ((0, 0), (0, 0), (0, more), (0, self.head_dim - size)))

        # Attention divides by the root of the padded size.
        inputs = map(pad, (q * (self.head_dim / size) ** 0.5, k, v))
        mixed, cache = attend(cache, first + layer, *inputs)
        return mixed[:, :, :heads, :size], cache


def _of(name: str, variables: Params) -> Params:
    return {collection: tree[name] for collection, tree in variables.items()}
