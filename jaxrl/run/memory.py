"""Refuses work that cannot fit in memory, before the system kills the run without a word."""

import contextlib
import ctypes
import functools
import math
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError


@functools.cache
def of_host() -> int:
    """The bytes of this machine, or of the container or job that this process is confined to."""
    limits, groups = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")], [Path("/")]
    with contextlib.suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        groups += [
            Path(line.split(":", 2)[2]) for line in lines if re.match(r"\d+:(memory)?:", line)
        ]
    for group in {above for own in groups for above in (own, *own.parents)}:
        for file in (f"{group}/memory.max", f"/memory{group}/memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path(f"/sys/fs/cgroup{file}").read_text()))
    return min(limits)


def of_device(mesh: Any) -> float:
    """The bytes that each device of `mesh` can hold. Those of a CPU share the host's."""
    if (device := mesh.local_devices[0]).platform == "cpu":
        return of_host() / len(mesh.local_devices)
    return (device.memory_stats() or {}).get("bytes_limit", math.inf)


def require(size: float, what: str, remedy: str, mesh: Any = None) -> None:
    """`size` is in bytes: on each device of `mesh`, or else on the host."""
    if mesh is not None and mesh.local_devices[0].platform != "cpu":
        limit, place = of_device(mesh), "a device"
    else:
        size *= 1 if mesh is None else len(mesh.local_devices)
        limit, place = of_host(), "this machine"
    if size > limit:
        raise UserError(
            f"{what} would need {size / 2**30:,.1f} GiB, and {place} has {limit / 2**30:,.1f}. "
            f"To fit, {remedy}."
        )


def give_back() -> None:
    """glibc keeps freed buffers of a few MB, and has no use for them when large ones follow."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def bytes_of(arrays: Any) -> int:
    """Of abstract arrays, on one device."""
    import jax

    def one(x: Any) -> int:
        return (
            math.prod(x.sharding.shard_shape(x.shape) if x.sharding else x.shape) * x.dtype.itemsize
        )

    return sum(map(one, jax.tree.leaves(arrays)))


class Guard:
    """Calls a jitted function, having asked the compiler what each new shape of it needs."""

    def __init__(self, what: str, remedy: str, mesh: Any) -> None:
        self._what, self._remedy, self._mesh = what, remedy, mesh
        self._passed: set[tuple[Any, ...]] = set()

    def __call__(self, fn: Any, *arguments: Any, wait: bool = True) -> Any:
        import jax

        shapes = tuple(getattr(leaf, "shape", None) for leaf in jax.tree.leaves(arguments))
        with explained(self._remedy):
            if shapes not in self._passed:
                # The call below finds this compilation in JAX's cache.
                if needs := fn.lower(*arguments).compile().memory_analysis():
                    held = needs.argument_size_in_bytes - needs.alias_size_in_bytes
                    size = held + needs.output_size_in_bytes + needs.temp_size_in_bytes
                    require(size, self._what, self._remedy, self._mesh)
                self._passed.add(shapes)
            return jax.block_until_ready(fn(*arguments)) if wait else fn(*arguments)


@contextlib.contextmanager
def explained(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        headline = str(error).strip().partition("\n")[0]
        raise UserError(f"Out of memory ({headline:.200}). To fit, {remedy}.") from error


def held_gib() -> float:
    """What this process holds, or on macOS the most that it has held."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**30
