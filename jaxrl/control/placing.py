"""Spreads a control run's seeds and batches over the devices."""

import math
from collections.abc import Sequence
from typing import Any

from jaxrl.errors import UserError
from jaxrl.run import meshes
from jaxrl.run.lanes import Lanes


def lanes(seeds: int, wish: Any, devices: Sequence[Any], batch: int, *, on_host: bool) -> Lanes:
    """`wish` is `config.mesh`, and `batch` is what the devices of its `data` axis share."""

    def fault(shape: meshes.Shape) -> str | None:
        if shape.size > shape.data:
            return "control splits only its data"
        if on_host and shape.data > 1:
            return "an environment on the host trains on one device"
        if batch % shape.data:
            return f"data={shape.data} does not divide the batch of {batch}"
        return None

    if on_host and meshes.span_hosts(devices):
        raise UserError(
            "config.env steps on the host, so it trains in one process. "
            "Launch it on one host, with --seeds for a job for each seed."
        )
    whole = meshes.Shape(*(length or 1 for length in wish))
    if not meshes.span_hosts(devices):
        data = meshes.choose(whole, devices, fault, key="mesh", spare="data").data
        return Lanes(seeds, devices, data, on_host)
    # Every device takes part, so those that no seed needs share the batches.
    count = len(devices)
    shared = math.gcd(count, batch)
    data = wish.data or max(n for n in range(1, max(count // seeds, 1) + 1) if shared % n == 0)
    reason = f"there are {count} devices" if count % data else fault(whole._replace(data=data))
    if reason:
        raise UserError(f"config.mesh ({wish}) does not fit: {reason}.")
    return Lanes(seeds, devices, data)
