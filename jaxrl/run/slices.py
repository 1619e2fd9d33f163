"""The TPU slices that exist, by name."""

import dataclasses
import math
import re

from jaxrl.errors import UserError

_CHIPS_A_HOST = 4
_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_CUBES = (
    *("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8"),
    *("8x8x16", "8x16x16", "16x16x16"),
)


@dataclasses.dataclass(frozen=True)
class Family:
    """`counted` is what a slice's name counts for each chip. `gib` is its HBM that XLA may use.

    `in_gke` is its accelerator's name there, and `vm_runtime` its image on the TPU API, if any.
    """

    name: str
    topologies: tuple[str, ...]
    counted: int
    gib: float
    in_gke: str
    vm_runtime: str | None
    devices: int = 1  # that JAX shows for each chip


_FAMILIES = {
    family.name: family
    for family in (
        Family("v4", _CUBES, 2, 30.75, "tpu-v4-podslice", "tpu-ubuntu2204-base"),
        Family("v5e", _FLAT, 1, 15.75, "tpu-v5-lite-podslice", "v2-alpha-tpuv5-lite"),
        Family("v5p", _CUBES, 2, 95.73, "tpu-v5p-slice", "v2-alpha-tpuv5"),
        Family("v6e", _FLAT, 1, 31.24, "tpu-v6e-slice", "v2-alpha-tpuv6e"),
        Family("tpu7x", _CUBES, 2, 189.48, "tpu7x", None, devices=2),
    )
}


@dataclasses.dataclass(frozen=True)
class Slice:
    family: Family
    topology: str

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.topology.split("x")))

    @property
    def devices(self) -> int:
        return self.chips * self.family.devices

    @property
    def hosts(self) -> int:
        return -(-self.chips // _CHIPS_A_HOST)

    def __str__(self) -> str:
        return f"{self.family.name}-{self.chips * self.family.counted}"


def parse(name: str) -> Slice:
    """Takes names such as `v6e-256`, `v5litepod-16` and `v5p-128`."""
    match = re.fullmatch(r"(\w+)-([1-9]\d{0,8})", name.lower().replace("v5litepod", "v5e"))
    if not match or match[1] not in _FAMILIES:
        raise UserError(
            f"{name!r} is not a TPU slice. Name one as in v6e-256, from: {', '.join(_FAMILIES)}."
        )
    family, count = _FAMILIES[match[1]], int(match[2])
    slices = sorted(
        (Slice(family, topology) for topology in family.topologies),
        key=lambda one: abs(math.log(one.chips * family.counted / count)),
    )
    if slices[0].chips * family.counted != count:
        raise UserError(f"{name} is not a slice that we know. Nearest: {slices[0]}, {slices[1]}.")
    return slices[0]
