"""Where a language model's weights lie on a mesh: rules from their paths to its axes."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxrl import sharding
from jaxrl.run.meshes import Shape
from jaxrl.sharding import BATCH, FSDP, MODEL, WHOLE, Axes

# Each gives the last axes of the arrays whose path ends so, in an optimiser's state as well.
_RULES: dict[str, tuple[Axes, ...]] = {
    r"embedding|head": (MODEL, FSDP),
    r"(q|k|v|gate|up)_proj\.kernel": (FSDP, MODEL),
    r"(q|k|v|gate|up)_proj\.bias": (MODEL,),
    r"(o|down)_proj\.kernel": (MODEL, FSDP),
    r"kernel|down": (FSDP, WHOLE),
    r"up": (WHOLE, FSDP),
}


def _one_device() -> Mesh:
    return Mesh(np.reshape(jax.local_devices()[:1], (1, 1, 1)), Shape._fields)


@dataclasses.dataclass(frozen=True)
class Placement:
    """`spread` are the mesh axes that take the part of `fsdp` in the rules."""

    mesh: Mesh = dataclasses.field(default_factory=_one_device)
    spread: Axes = FSDP

    @property
    def flat(self) -> "Placement":
        """One axis of each array, split over all the devices in their order.

        That is the same on any mesh of them, so it is the way from one mesh to another. XLA would
        go by gathering each array whole.
        """
        return Placement(self.mesh, BATCH + MODEL)

    def from_flat(self, tree: Any) -> Any:
        """An all-to-all and then an all-gather, which XLA finds only if given the step between."""
        return self.constrain(Placement(self.mesh, BATCH).constrain(tree))

    @property
    def batch_shards(self) -> int:
        return sharding.count(self.mesh.abstract_mesh, BATCH)

    def of(self, tree: Any) -> Any:
        """The sharding of each array. An axis that does not divide one is left out."""
        return jax.tree.map_with_path(lambda p, x: self.laid(x, *_layout(p, x, self.spread)), tree)

    def laid(self, array: Any, *layout: Axes) -> NamedSharding:
        spec = sharding.spec(self.mesh.abstract_mesh, array.shape, *layout)
        return NamedSharding(self.mesh, spec)

    def abstract(self, tree: Any, dtype: Any = None) -> Any:
        def one(x: Any, where: NamedSharding) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, dtype or x.dtype, sharding=where)

        return jax.tree.map(one, tree, self.of(tree))

    def constrain(self, tree: Any) -> Any:
        if self.mesh.size == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.of(tree))

    def make(self, fn: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        """Computes `fn(*inputs)` straight into its shards. `options` are for `jax.jit`."""
        return jax.jit(fn, out_shardings=self.of(jax.eval_shape(fn, *inputs)), **options)(*inputs)

    def load(self, tree: Any, dtype: Any) -> Any:
        """Asks each array on the host only for the slices that this host's devices hold."""

        def one(x: Any, where: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(x.shape, where, lambda at: np.array(x[at], dtype))

        return jax.tree.map(one, tree, self.of(tree))


def gathered(tree: Any) -> Any:
    """Weights as a matmul takes them: split over `model` alone, on the mesh in use.

    Left to choose when to gather, XLA can mix up rows on a mesh that has all three axes.
    """
    return jax.tree.map_with_path(lambda p, x: sharding.constrain(x, *_layout(p, x, WHOLE)), tree)


def fault(params: Any, kv_heads: int, shape: Shape) -> str | None:
    """Why this mesh does not divide the model. A vocabulary that it does not divide stays whole."""
    if kv_heads % shape.model:
        return f"model={shape.model} does not divide the model's {kv_heads} key-value heads"
    for path, leaf in jax.tree.leaves_with_path(params):
        for size, axes in zip(leaf.shape, _layout(path, leaf), strict=False):
            vocabulary = axes == MODEL and _name(path).endswith(("embedding", "head"))
            if axes and not vocabulary and size % (length := getattr(shape, axes[0])):
                return f"{axes[0]}={length} does not divide {_name(path)} {list(leaf.shape)}"
    return None


def _layout(path: Any, leaf: Any, spread: Axes = FSDP) -> tuple[Axes, ...]:
    for ending, layout in _RULES.items():
        if re.search(rf"(^|\.)({ending})$", _name(path)) and len(layout) <= len(leaf.shape):
            swaps = {FSDP: spread, MODEL: WHOLE if MODEL[0] in spread else MODEL, WHOLE: WHOLE}
            return (WHOLE,) * (len(leaf.shape) - len(layout)) + tuple(
                map(swaps.__getitem__, layout)
            )
    return ()


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
