"""The bodies of control networks."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.models.dense import dense
from jaxrl.run.parts import Count, Function, Slot

__all__ = ["conv", "mlp", "recurrent"]

Activation = Literal["relu", "tanh", "elu", "silu", "gelu"]
Torso = Annotated[Function, Slot(__name__)]
_INIT = nn.initializers.orthogonal(2**0.5)


class _MLP(nn.Module):
    widths: tuple[int, ...]
    activation: str
    layer_norm: bool

    @nn.compact
    def __call__(self, x: jax.Array, *extras: jax.Array) -> jax.Array:
        x = jnp.concatenate([x.reshape(x.shape[0], -1), *extras], axis=1)
        for width in self.widths:
            x = dense(width, kernel_init=_INIT)(x)
            x = getattr(nn, self.activation)(nn.LayerNorm()(x) if self.layer_norm else x)
        return x


class _Conv(nn.Module):
    layers: tuple[tuple[int, int, int], ...]
    dense: _MLP

    @nn.compact
    def __call__(self, x: jax.Array, *extras: jax.Array) -> jax.Array:
        if x.ndim not in (3, 4):
            raise UserError(
                "The conv torso needs [height, width, channel] observations, but these are "
                f"{list(x.shape[1:])}. Use the torso mlp."
            )
        x = x.reshape(*x.shape[:3], -1)
        for channels, kernel, stride in self.layers:
            if kernel > min(x.shape[1:3]):
                raise UserError(f"A conv kernel of {kernel} meets an image of {x.shape[1:3]}.")
            x = nn.Conv(channels, (kernel, kernel), stride, "VALID", kernel_init=_INIT)(x)
            x = nn.LayerNorm()(x) if self.dense.layer_norm else x
            x = getattr(nn, self.dense.activation)(x)
        return self.dense(x, *extras)


@dataclasses.dataclass(frozen=True)
class Recurrent:
    """`Net` runs its encoder on all steps at once, and only the cell in order."""

    encoder: nn.Module
    cell: nn.GRUCell


def mlp(
    *, widths: Sequence[Count] = (64, 64), activation: Activation = "tanh", layer_norm: bool = False
) -> nn.Module:
    """Dense layers over the flattened observation."""
    return _MLP(tuple(widths), activation, layer_norm)


def conv(
    *,
    channels: Sequence[Count] = (16,),
    kernels: Sequence[Count] = (3,),
    strides: Sequence[Count] = (1,),
    widths: Sequence[Count] = (128,),
    activation: Activation = "relu",
    layer_norm: bool = False,
) -> nn.Module:
    """Unpadded convolutions over `[height, width, channel]`, then dense layers."""
    if not len(channels) == len(kernels) == len(strides):
        raise UserError("The conv torso needs as many kernels and strides as it has channels.")
    layers = tuple(zip(channels, kernels, strides, strict=True))
    return _Conv(layers, _MLP(tuple(widths), activation, layer_norm))


_ONE_LAYER = functools.partial(mlp, widths=(64,))


def recurrent(*, width: Count = 64, encoder: Torso = _ONE_LAYER) -> Recurrent:
    """A GRU after `encoder`. Its memory is cleared when an episode begins."""
    return Recurrent(encoder(), nn.GRUCell(width))
