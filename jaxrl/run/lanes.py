"""Runs many seeds as one program, spread over the devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.run import hosts, meshes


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

    def place(self, seeds: Sequence[Any]) -> Any:
        """Joins each seed's `[1, ...]` arrays, from the host, on the devices of their lanes."""

        def one(*each: Any) -> jax.Array:
            def piece(at: Any) -> np.ndarray:
                return np.concatenate([each[seed] for seed in self._index[at[0]]])

            return jax.make_array_from_callback(
                (self.width, *each[0].shape[1:]), self.sharding, piece
            )

        return jax.tree.map(lambda *each: _on_bits(one, *each), *seeds)

    def pick(self, tree: Any, lane: int) -> Any:
        """`[1, ...]` arrays, each read from the one device that holds it."""
        if self.width == 1:
            return tree
        if meshes.span_hosts(self.devices):
            return self._broadcast(tree, lane)
        group, offset = divmod(lane, self.width // self._groups)
        device = self.sharding.mesh.devices[group, 0]

        def one(array: jax.Array) -> jax.Array:
            held = next(shard.data for shard in array.addressable_shards if shard.device == device)
            return jax.lax.dynamic_slice_in_dim(held, offset, 1)

        return jax.tree.map(one, tree)

    def read(self, tree: Any) -> Any:
        """`[seeds, ...]` NumPy arrays."""
        return jax.tree.map(lambda x: x[: self.seeds], hosts.fetch(tree))

    @functools.cached_property
    def sharding(self) -> jax.NamedSharding:
        grid = np.reshape(self.devices[: self._groups * self.data], (-1, self.data))
        return jax.NamedSharding(jax.sharding.Mesh(grid, ("seed", "data")), jax.P("seed"))

    @functools.cached_property
    def local_seeds(self) -> set[int]:
        places = self.sharding.addressable_devices_indices_map((self.width,)).values()
        return {int(seed) for place in places for seed in self._index[place]}

    @functools.cached_property
    def _broadcast(self) -> Any:
        """One lane to every device, as a sum: asked for a slice, XLA would gather all the lanes."""

        def one(array: jax.Array, lane: jax.Array) -> jax.Array:
            plain = array.astype(jnp.uint8) if array.dtype == bool else array
            bits = jax.lax.bitcast_convert_type(plain, f"uint{8 * plain.dtype.itemsize}")
            chosen = (jnp.arange(self.width) == lane).reshape(-1, *[1] * (array.ndim - 1))
            total = jnp.where(chosen, bits, 0).sum(0, dtype=bits.dtype, keepdims=True)
            return jax.lax.bitcast_convert_type(total, plain.dtype).astype(array.dtype)

        def pick(tree: Any, lane: jax.Array) -> Any:
            return jax.tree.map(lambda x: _on_bits(lambda bits: one(bits, lane), x), tree)

        return jax.jit(pick, out_shardings=self.sharding.update(spec=jax.P()))

    @property
    def width(self) -> int:
        return self.seeds + -self.seeds % self._groups

    @property
    def _groups(self) -> int:
        """Of `data` devices each: the fewest that leave none with more lanes than it must have."""
        if meshes.span_hosts(self.devices):
            return len(self.devices) // self.data
        each = -(-self.seeds // (1 if self.on_host else len(self.devices) // self.data))
        return -(-self.seeds // each)

    @property
    def _index(self) -> np.ndarray:
        return np.minimum(np.arange(self.width), self.seeds - 1)


def _on_bits(fn: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """Calls `fn` on arrays that may be keys."""
    if not jax.dtypes.issubdtype(arrays[0].dtype, jax.dtypes.prng_key):
        return fn(*arrays)
    return jax.random.wrap_key_data(fn(*map(jax.random.key_data, arrays)), dtype=arrays[0].dtype)
