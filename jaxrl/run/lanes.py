"""Runs many seeds as one program, spread over the devices."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Lanes:
    """Arrays lead with a lane for each seed. Spare lanes repeat the last, to fill the devices.

    Attributes:
      seeds: the lanes that count.
      on_host: whether they call back to Python, and so take turns on one device.
    """

    seeds: int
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
            check_vma=False,
        )
        run = spread if self.sharding.num_devices > 1 else on_device
        return lambda own, *shared: run(own, self._index, shared)

    def place(self, tree: Any) -> Any:
        """Gives `[seeds, ...]` arrays their spare lanes and their devices."""
        filled = tree if self.width == self.seeds else jax.tree.map(lambda x: x[self._index], tree)
        return jax.device_put(filled, self.sharding)

    def pick(self, tree: Any, lane: int) -> Any:
        """`[1, ...]` arrays, each read from the one device that holds it."""
        device, offset = divmod(lane, self.width // self.sharding.num_devices)

        def one(array: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(array.addressable_data(device), offset, 1)

        return tree if self.width == 1 else jax.tree.map(one, tree)

    def read(self, tree: Any) -> Any:
        """`[seeds, ...]` NumPy arrays."""
        return jax.tree.map(lambda x: x[: self.seeds], jax.device_get(tree))

    @functools.cached_property
    def sharding(self) -> jax.NamedSharding:
        devices = jax.local_devices()[: 1 if self.on_host else None]
        each = -(-self.seeds // len(devices))
        mesh = jax.sharding.Mesh(np.array(devices[: -(-self.seeds // each)]), ("seed",))
        return jax.NamedSharding(mesh, jax.P("seed"))

    @property
    def width(self) -> int:
        return self.seeds + -self.seeds % self.sharding.num_devices

    @property
    def _index(self) -> np.ndarray:
        return np.minimum(np.arange(self.width), self.seeds - 1)


def make_cores_devices() -> None:
    """Shows each CPU core to JAX as a device, unless the user has chosen a number."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if chosen or jax.config.values["jax_num_cpu_devices"] > 0:
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        jax.config.update("jax_num_cpu_devices", cores or 1)
    except RuntimeError:
        if jax.default_backend() == "cpu" and cores != 1:
            logger.warning(
                "JAX is already running, so the seeds share one CPU device. To spread them, set "
                "JAX_NUM_CPU_DEVICES=%s before starting Python.",
                cores,
            )
