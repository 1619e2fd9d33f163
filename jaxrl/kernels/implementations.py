"""Chooses among a kernel's implementations."""

import concurrent.futures
import functools
import logging
import typing
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from jaxrl.errors import UserError, suggest

logger = logging.getLogger(__name__)

Impl = Literal["auto", "reference", "xla", "pallas"]
Trial = Callable[[Impl], Any]  # runs a kernel on a small fixed input
_TOLERANCES = {"int32": 0, "float32": 1e-4, "bfloat16": 0.03}  # of an array's largest entry


def resolve(impl: str, kernel: str, trial: Trial) -> Impl:
    """`auto` is Pallas on a TPU, if its `trial` there gives what XLA's does, and otherwise XLA."""
    if impl not in (known := typing.get_args(Impl)):
        raise UserError(f"There is no kernel implementation {impl!r}. {suggest(impl, known)}")
    if impl != "auto":
        return typing.cast(Impl, impl)
    return "pallas" if for_tpu() and (not _has_tpu() or _passes(kernel, trial)) else "xla"


def for_tpu() -> bool:
    """Whether the code being traced is for a TPU, be it this machine's or a planned one."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.device_kind.startswith("TPU") if device else jax.default_backend() == "tpu"


def for_cpu() -> bool:
    return jax.default_backend() == "cpu" and not for_tpu()


def _has_tpu() -> bool:
    return jax.default_backend() == "tpu"


@functools.cache
def _passes(kernel: str, trial: Trial) -> bool:
    # Another thread is outside the trace and the mesh that asked.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        fault = pool.submit(_fault, trial).result()
    if fault:
        logger.warning(
            "The Pallas kernel for %s %s, so XLA takes its place. Please report this.",
            kernel,
            fault,
        )
    return not fault


def _fault(trial: Trial) -> str | None:
    expected = jax.device_get(trial("xla"))
    try:
        found = jax.device_get(trial("pallas"))
    except Exception as error:  # the lowering, the compiler and the runtime each have their own
        return f"fails on this chip ({str(error)[:300]})"
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        allowed = _TOLERANCES[theirs.dtype.name] * float(np.abs(theirs).max())
        if not (gap := np.abs(np.float32(ours) - np.float32(theirs)).max()) <= allowed:
            return f"differs from XLA by {gap:.3g} on this chip"
    return None
