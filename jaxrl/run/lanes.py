"""Runs many seeds as one program, spread over the devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Lanes:
    """Arrays lead with a lane for each seed. Spare lanes repeat the last, to fill the devices.

    Attributes:
      seeds: the lanes that count.
      devices: to spread them over.
      data: how many devices share each lane's batches.
      on_host: whether they call back to Python, and so take turns on one device.
    """

    seeds: int
    devices: Sequence[Any]
    data: int = 1
    on_host: bool = False

    def map(self, fn: Callable[..., Any], *, vectorise: bool = True) -> Callable[..., Any]:
        """Turns `fn(own, lane, *shared)` into a function of `(everyone's, *shared)`."""
        in_turn = self.on_host or not vectorise

        def on_device(own: Any, lane: Any, shared: tuple[Any, ...]) -> Any:
            def one(pair: tuple[Any, jax.Array]) -> Any:
                return fn(*pair, *shared)

            if len(lane) == 1:  # `vmap` would run both branches of every condition
                return jax.tree.map(
                    lambda x: x[None], one(jax.tree.map(lambda x: x[0], (own, lane)))
                )
            return jax.lax.map(one, (own, lane)) if in_turn else jax.vmap(one)((own, lane))

        split = self.sharding.spec
        spread = jax.shard_map(
            on_device,
            mesh=self.sharding.mesh,
            in_specs=(split, split, jax.P()),
            out_specs=split,
            axis_names={"seed"},
            check_vma=False,
        )

        def run(own: Any, *shared: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.sharding.mesh.abstract_mesh):
                return (spread if self._groups > 1 else on_device)(own, self._index, shared)

        return run

    def place(self, tree: Any) -> Any:
        """Gives `[seeds, ...]` arrays their spare lanes and their devices."""
        filled = tree if self.width == self.seeds else jax.tree.map(lambda x: x[self._index], tree)
        return jax.device_put(filled, self.sharding)

    def pick(self, tree: Any, lane: int) -> Any:
        """`[1, ...]` arrays, each read from the one device that holds it."""
        group, offset = divmod(lane, self.width // self._groups)
        device = self.sharding.mesh.devices[group, 0]

        def one(array: jax.Array) -> jax.Array:
            held = next(shard.data for shard in array.addressable_shards if shard.device == device)
            return jax.lax.dynamic_slice_in_dim(held, offset, 1)

        return tree if self.width == 1 else jax.tree.map(one, tree)

    def read(self, tree: Any) -> Any:
        """`[seeds, ...]` NumPy arrays."""
        return jax.tree.map(lambda x: x[: self.seeds], jax.device_get(tree))

    @functools.cached_property
    def sharding(self) -> jax.NamedSharding:
        grid = np.reshape(self.devices[: self._groups * self.data], (-1, self.data))
        return jax.NamedSharding(jax.sharding.Mesh(grid, ("seed", "data")), jax.P("seed"))

    @property
    def width(self) -> int:
        return self.seeds + -self.seeds % self._groups

    @property
    def _groups(self) -> int:
        """Of `data` devices each: the fewest that leave none with more lanes than it must have."""
        each = -(-self.seeds // (1 if self.on_host else len(self.devices) // self.data))
        return -(-self.seeds // each)

    @property
    def _index(self) -> np.ndarray:
        return np.minimum(np.arange(self.width), self.seeds - 1)
