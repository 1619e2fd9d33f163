"""LoRA: low-rank adapters, held in the variable collection `lora` beside frozen `params`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.errors import UserError, suggest
from jaxrl.kernels.implementations import for_cpu
from jaxrl.models import dense
from jaxrl.run.parts import Count, Positive

__all__ = ["lora"]

Params = dict[str, Any]


class Linear(nn.Module):
    """A dense layer that LoRA can adapt. It computes in the type of its parameters."""

    features: int
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.has_variable("params", "turned"):
            y = dense.streamed(x, self.get_variable("params", "turned"))
        else:
            shape = (x.shape[-1], self.features)
            kernel = self.param("kernel", nn.initializers.normal(shape[0] ** -0.5), shape)
            y = dense.product(x, kernel) if for_cpu() else x @ kernel
        if self.has_variable("lora", "down"):
            y += x @ self.get_variable("lora", "down") @ self.get_variable("lora", "up")
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


def turned(params: Params) -> Params:
    """The same `Linear` layers, with kernels laid out for a few rows at a time on a CPU."""
    flat = flatten_dict(params)
    for path in [path for path in flat if path[-1] == "kernel"]:
        flat[*path[:-1], "turned"] = flat.pop(path).T
    return unflatten_dict(flat)


@dataclasses.dataclass(frozen=True)
class LoRA:
    rank: int
    alpha: float
    targets: tuple[str, ...] | None

    def init(self, key: jax.Array, params: Params) -> Params:
        """Adapters that change nothing yet. Reads only the shapes of `params`."""
        kernels = {p[:-1]: w for p, w in flatten_dict(params).items() if p[-1] == "kernel"}
        names = {path[-1] for path in kernels}
        if not names or self.targets == ():
            raise UserError("config.lora has no `Linear` layer to adapt.")
        for target in self.targets or ():
            if target not in names:
                raise UserError(
                    f"config.lora.targets: no layer {target!r}. {suggest(target, names)}"
                )
        adapters = {}
        for index, (path, kernel) in enumerate(sorted(kernels.items())):
            if self.targets is None or path[-1] in self.targets:
                *stack, inputs, outputs = kernel.shape
                shape, bound = (*stack, inputs, self.rank), inputs**-0.5
                own = jax.random.fold_in(key, index)
                adapters[*path, "down"] = jax.random.uniform(
                    own, shape, minval=-bound, maxval=bound
                )
                adapters[*path, "up"] = jnp.zeros((*stack, self.rank, outputs))
        return unflatten_dict(adapters)

    def scaled(self, adapters: Params) -> Params:
        """The `lora` collection: the adapters with their scale folded in."""
        scale, flat = self.alpha / self.rank, flatten_dict(adapters)
        return unflatten_dict({p: w * scale if p[-1] == "up" else w for p, w in flat.items()})

    def merge(self, params: Params, adapters: Params) -> Params:
        """Plain parameters that compute what the adapted ones do."""
        merged, flat = flatten_dict(params), flatten_dict(self.scaled(adapters))
        for path in {path[:-1] for path in flat}:
            change = jnp.matmul(flat[*path, "down"], flat[*path, "up"], precision="highest")
            merged[*path, "kernel"] = merged[*path, "kernel"] + change
        return unflatten_dict(merged)


def lora(*, rank: Count = 16, alpha: Positive = 32.0, targets: Sequence[str] | None = None) -> LoRA:
    """Trains `alpha / rank` times a low-rank change to the named linear layers, or to all."""
    return LoRA(rank, alpha, None if targets is None else tuple(targets))
