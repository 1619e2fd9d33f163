"""The real TPU compiler, on a machine that has no TPU."""

import importlib.util
import os
from typing import Any

from jaxrl.errors import import_extra
from jaxrl.run.slices import Slice

# Without these, libtpu asks a cloud metadata address what it is running on, and reports its use.
_OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "ENABLE_TPUNETD_CLIENT": "false",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def keep_offline() -> None:
    """Call it before JAX is imported. This process will then use no accelerator."""
    os.environ.update(_OFFLINE)
    os.environ.setdefault("TPU_LOG_DIR", "disabled")


def devices(target: Slice) -> list[Any]:
    """Devices that can be compiled for, but not run on."""
    if importlib.util.find_spec("libtpu") is None:
        import_extra("libtpu", extra="tpu")
    keep_offline()
    from jax.experimental import topologies

    host: dict[str, Any] = {"chips_per_host_bounds": (1, 1, 1)} if target.chips == 1 else {}
    if target.family.name == "v4":  # as Cloud runs it: one device a chip
        host["chip_config_name"] = "megacore"
    name = f"{target.family.name}:{target.topology}"
    return topologies.get_topology_desc(name, "tpu", **host).devices
