"""Takes the learner's weights to the sampler: another precision, layout, or set of devices."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from jaxrl.errors import UserError, suggest
from jaxrl.language.policy import Policy, Weights
from jaxrl.models.placement import Placement
from jaxrl.run import hosts


@dataclasses.dataclass(frozen=True)
class Handover:
    learner: Policy
    sampler: Policy

    @property
    def is_apart(self) -> bool:
        """Whether the two have devices of their own, and so can work at the same time."""
        meshes = self.learner.placement.mesh, self.sampler.placement.mesh
        return meshes[0].devices.flat[0] not in meshes[1].devices

    def __call__(self, weights: Weights) -> Weights:
        target = self.sampler.placement
        if target == self.learner.placement:
            is_narrow = all(w.dtype == self.sampler.dtype for w in jax.tree.leaves(_base(weights)))
            return weights if is_narrow else narrow(self.sampler, weights)
        flat = leave(self, weights)
        if self.is_apart and hosts.count() > 1:
            return arrive(target, jax.tree.map(_across, flat, target.flat.of(flat)))
        return arrive(target, jax.device_put(flat, target.flat.of(flat)))


@dataclasses.dataclass
class Models:
    """A step's weights by name, wherever they are needed.

    Attributes:
      copy: the policy's on the sampler's own devices, if it has any.
      is_updating: the policy's own buffers have gone to an update, so that only `copy` is left.
    """

    named: Mapping[str, Weights]
    handover: Handover
    copy: Weights | None = None
    is_updating: bool = False

    def for_sampling(self, name: str) -> Weights:
        return self.copy if self.copy and name == "policy" else self.handover(self._named(name))

    def for_scoring(self, name: str) -> tuple[Policy, Weights]:
        if self.is_updating and name == "policy":
            return self.handover.sampler, self.for_sampling(name)
        return self.handover.learner, self._named(name)

    def _named(self, name: str) -> Weights:
        if name not in self.named:
            declare = 'Declare it with @jaxrl.language.needs("reference").'
            advice = declare if name == "reference" else suggest(name, self.named)
            raise UserError(f"This run has no model {name!r}. {advice}")
        return self.named[name]


@functools.partial(jax.jit, static_argnums=0)
def narrow(policy: Policy, weights: Weights) -> Weights:
    # Adapters are scaled before they are rounded, here as in the learner.
    return weights | jax.tree.map(lambda w: w.astype(policy.dtype), _base(weights))


@functools.partial(jax.jit, static_argnums=0)
def leave(handover: Handover, weights: Weights) -> Weights:
    return handover.learner.placement.flat.constrain(narrow(handover.sampler, weights))


@functools.partial(jax.jit, static_argnums=0)
def arrive(placement: Placement, flat: Weights) -> Weights:
    return placement.from_flat(flat)


def _base(weights: Weights) -> Weights:
    return {name: tree for name, tree in weights.items() if name == "params"}


def _across(array: Any, target: NamedSharding) -> jax.Array:
    """Both meshes list the hosts in order, so a stretch of a flat array stays on its host."""
    meshes: Any = array.sharding.mesh, target.mesh
    spec, wanted = array.sharding.spec, target.spec
    pieces = [
        np.prod(array.shape) // np.prod(where.shard_shape(array.shape))
        for where in (array.sharding, target)
    ]
    if pieces != [mesh.size for mesh in meshes] or 1 in pieces:
        whole = hosts.fetch(array)
        return jax.make_array_from_callback(array.shape, target, whole.__getitem__)
    line = jax.P(*(None if not axes else "line" for axes in max(spec, wanted, key=len)))
    source, goal = (Mesh(mesh.devices.ravel(), ("line",)) for mesh in meshes)
    local = multihost_utils.global_array_to_host_local_array(array, source, line)
    local = jax.device_put(local, NamedSharding(goal.local_mesh, line))
    return jax.device_put(
        multihost_utils.host_local_array_to_global_array(local, goal, line), target
    )
