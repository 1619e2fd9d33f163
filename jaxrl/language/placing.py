"""Chooses the meshes that a language model trains and samples on."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.models import placement
from jaxrl.models.language_model import Network
from jaxrl.models.placement import Placement
from jaxrl.models.transformer import Transformer
from jaxrl.run import meshes
from jaxrl.run.meshes import Shape

_SMALL = 3 * 10**8  # parameters that, with their optimiser, any accelerator holds whole


def choose(
    network: Network,
    params: Any,
    sequences: int,
    devices: Sequence[Any],
    wish: Shape,
    other: Shape,
    share: float = 0,
    frozen: Any = (),
) -> tuple[Placement, Placement]:
    """For updates of `sequences` as in `wish`, and for sampling as in `other`.

    The sampler has a `share` of each host's devices to itself, or else all of them in turn. The
    learner's also hold any `frozen` parameters.
    """

    def of_model(shape: Shape) -> str | None:
        if shape.model > 1 and not isinstance(network, Transformer):
            return "a network of your own is split over data and fsdp only"
        return placement.fault(params, network.kv_heads, shape)

    def of_update(shape: Shape) -> str | None:
        if sequences % (shards := shape.data * shape.fsdp):
            return f"data x fsdp = {shards} does not divide an update's {sequences} sequences"
        return of_model(shape)

    spare = (
        "data" if sum(leaf.size for leaf in jax.tree.leaves([params, frozen])) < _SMALL else "fsdp"
    )
    if share:
        sampling, learning = meshes.divide(devices, share)
        return (
            _on_part(wish, learning, of_update, key="mesh", spare=spare),
            _on_part(other, sampling, of_model, key="sample_mesh", spare="data"),
        )
    if any(other) and not any(wish):
        wish = wish._replace(model=1)  # all the devices, on a CPU too
    mesh = meshes.arrange(meshes.choose(wish, devices, of_update, key="mesh", spare=spare), devices)
    if not any(other):
        return Placement(mesh), Placement(mesh)
    shape = meshes.choose(other, list(mesh.devices.flat), of_model, key="sample_mesh", spare="data")
    if shape.size != mesh.size:
        raise UserError(
            f"config.sample_mesh ({other}) must span config.mesh's {mesh.size} devices."
        )
    # In the same order, which `Placement.flat` relies on.
    return Placement(mesh), Placement(jax.sharding.Mesh(mesh.devices.reshape(shape), Shape._fields))


def _on_part(wish: Shape, devices: Sequence[Any], fault: meshes.Fault, **names: str) -> Placement:
    """The devices keep their order, host by host, which the handover relies on."""
    shape = meshes.choose(wish._replace(model=wish.model or 1), devices, fault, **names)
    return Placement(jax.sharding.Mesh(np.reshape(devices[: shape.size], shape), Shape._fields))
