"""From a config's wishes to a mesh of devices."""

import fractions
import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Function, Slot

logger = logging.getLogger(__name__)

MeshPart = Annotated[Function, Slot(__name__, only=("mesh",))]
_SUGGESTED = 4


class Shape(NamedTuple):
    """How many devices lie along each axis. In a wish, None leaves that open."""

    data: Any
    fsdp: Any
    model: Any

    @property
    def size(self) -> int:
        return math.prod(length or 1 for length in self)

    def __str__(self) -> str:
        return " ".join(f"{name}={length}" for name, length in self._asdict().items() if length)


Fault = Callable[[Shape], str | None]  # why a shape will not do, if it will not


def mesh(
    *, data: Count | None = None, fsdp: Count | None = None, model: Count | None = None
) -> Shape:
    """`data` splits the batch, `fsdp` the batch and the weights, and `model` each layer's work."""
    return Shape(data, fsdp, model)


def choose(wish: Shape, devices: Sequence[Any], fault: Fault, *, key: str, spare: str) -> Shape:
    """Open axes share the devices that are left, `spare` first. `model` is 1 unless it is set."""

    def working(count: int) -> list[Shape]:
        return [shape for shape in _shapes(count, spare) if not fault(shape)]

    def most() -> list[Shape]:
        counts = [len(devices)] if span_hosts(devices) else range(len(devices), 0, -1)
        return next(filter(None, map(working, counts)), [])

    if not any(wish) and not span_hosts(devices):
        # XLA already spreads one CPU device's work over the cores.
        return Shape(1, 1, 1) if devices[0].platform == "cpu" else most()[0]
    if not any(wish) and most():
        return most()[0]
    count = wish.size if wish.data and wish.fsdp and not span_hosts(devices) else len(devices)
    wanted = wish._replace(model=wish.model or 1)
    matching = [
        shape
        for shape in _shapes(min(count, len(devices)), spare)
        if all(asked in (None, length) for asked, length in zip(wanted, shape, strict=True))
    ]
    if found := next((shape for shape in matching if not fault(shape)), None):
        return found
    reason = fault(matching[0]) if matching else f"there are {len(devices)} devices"
    others = sorted(most(), key=lambda shape: abs(math.log(shape.model / wanted.model)))
    flags = (
        " ".join(f"--config.{key}.{axis}" for axis in str(shape).split())
        for shape in others[:_SUGGESTED]
    )
    advice = " These would:" * bool(others) + "".join(f"\n  {line}" for line in flags)
    raise UserError(f"config.{key} ({str(wish) or 'any'}) does not fit: {reason}.{advice}")


def divide(devices: Sequence[Any], share: float) -> tuple[list[Any], list[Any]]:
    """The first `share` of each host's devices, and the rest."""
    by_host: dict[int, list[Any]] = {}
    for device in sorted(devices, key=lambda device: (device.process_index, device.id)):
        by_host.setdefault(device.process_index, []).append(device)
    each = len(devices) // len(by_host)
    if not 0 < (count := round(share * each)) < each or abs(count - share * each) > 0.05:
        advice = f"a multiple of 1/{each}" if each > 1 else "0, so that the two take turns"
        raise UserError(
            f"config.sampler_share ({share:g}) must leave whole devices to the sampler and to the "
            f"learner, and a host has {each}. Make it {advice}."
        )
    first = [device for own in by_host.values() for device in own[:count]]
    return first, [device for own in by_host.values() for device in own[count:]]


def fewest(wishes: Sequence[Shape], share: float) -> int:
    """The devices that these meshes ask for, if the second has a `share` of them to itself."""
    own, whole = fractions.Fraction(share).limit_denominator(16).as_integer_ratio()
    if not 0 < own < whole:
        return math.lcm(*(wish.size for wish in wishes))
    parts = zip(wishes, (whole - own, own), strict=True)
    return whole * math.lcm(*(wish.size // math.gcd(wish.size, part) for wish, part in parts))


def span_hosts(devices: Sequence[Any]) -> bool:
    """Then a run takes them all, since every host must have a part in every program."""
    return len({device.process_index for device in devices}) > 1


def arrange(shape: Shape, devices: Sequence[Any]) -> Any:
    """A `jax.sharding.Mesh`, with the `model` axis on the closest links."""
    import jax
    from jax.experimental import mesh_utils

    if shape.size == len(devices):
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return jax.sharding.Mesh(grid, Shape._fields)
    if devices[0].platform != "cpu":
        logger.warning("The mesh (%s) leaves %d devices idle.", shape, len(devices) - shape.size)
    return jax.sharding.Mesh(np.reshape(devices[: shape.size], shape), Shape._fields)


def provide_cpu_devices(seeds: int, each: int) -> None:
    """Splits the CPU into devices for a mesh to rehearse on, or into its cores for seeds.

    It leaves alone a number that the user has chosen, and has no effect on an accelerator.
    """
    import jax

    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = max(each, cores or 1) if seeds > 1 else each
    if chosen or count == 1 or jax.config.values["jax_num_cpu_devices"] > 0:
        return
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        if jax.default_backend() == "cpu":
            logger.warning(
                "JAX is already running with one CPU device. For more, set "
                "JAX_NUM_CPU_DEVICES=%s before starting Python.",
                count,
            )


def _shapes(count: int, spare: str) -> list[Shape]:
    """Every mesh of `count` devices: the least `model` first, and then the most of `spare`."""
    divisors = [n for n in range(1, count + 1) if count % n == 0]
    pairs = ((fsdp, model) for model in divisors for fsdp in divisors)
    shapes = [Shape(count // (f * m), f, m) for f, m in pairs if count % (f * m) == 0]
    return sorted(shapes, key=lambda shape: (shape.model, -getattr(shape, spare)))
