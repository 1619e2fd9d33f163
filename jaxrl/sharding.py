"""The mesh's axes, and how traced code lays its arrays out on them.

Code names the layout that it wants. An axis that the mesh lacks, or that does not divide the array,
is left out, so the same code runs on one device.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType

Axes = tuple[str, ...]
DATA, FSDP, MODEL, WHOLE = ("data",), ("fsdp",), ("model",), ()
BATCH = DATA + FSDP


def mesh_of(*arrays: jax.Array) -> AbstractMesh:
    """The mesh in use, or else the one that these arrays lie on."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def dividing(mesh: AbstractMesh, size: int, axes: Axes) -> Axes:
    """Those of `axes` that an array's axis of `size` is split over."""
    splitting, kept = _splitting(mesh), []
    for name in axes:
        if name in splitting and size % splitting[name] == 0:
            size //= splitting[name]
            kept.append(name)
    return tuple(kept)


def count(mesh: AbstractMesh, axes: Axes) -> int:
    return math.prod(_splitting(mesh).get(name, 1) for name in axes)


def spec(mesh: AbstractMesh, shape: tuple[int, ...], *layout: Axes) -> jax.P:
    """`layout` gives the leading axes of `shape`."""
    split = [dividing(mesh, size, axes) for size, axes in zip(shape, layout, strict=False)]
    while split and not split[-1]:  # one spelling for each layout, so that none compiles twice
        split.pop()
    return jax.P(*split)


def constrain(tree: Any, *layout: Axes) -> Any:
    """Lays out each array's leading axes on the mesh in use."""
    mesh = jax.sharding.get_abstract_mesh()
    if not _splitting(mesh):
        return tree
    return jax.tree.map(
        lambda x: jax.lax.with_sharding_constraint(x, spec(mesh, x.shape, *layout)), tree
    )


def per_device(
    fn: Callable[..., Any], mesh: AbstractMesh, inputs: Any, outputs: Any
) -> Callable[..., Any]:
    """Runs `fn` on each device's own pieces, as a Pallas kernel must be run."""
    if not _splitting(mesh):
        return fn
    return jax.shard_map(fn, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _splitting(mesh: AbstractMesh) -> dict[str, int]:
    axes = zip(mesh.axis_names, mesh.axis_sizes, mesh.axis_types, strict=True)
    return {name: size for name, size, kind in axes if size > 1 and kind == AxisType.Auto}
