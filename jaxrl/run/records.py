"""Host records as JSON beside plain arrays, so that a checkpoint never needs pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.errors import UserError


def encode(value: Any, arrays: dict[str, np.ndarray], where: str = "state") -> Any:
    """The JSON form of `value`. Its arrays are moved into `arrays`."""
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind in "biufU":
        name = str(len(arrays))
        arrays[name] = np.array(value)
        return {"scalar" if isinstance(value, np.generic) else "array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (list, tuple):
        items = [encode(v, arrays, f"{where}.{i}") for i, v in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if type(value) is dict:  # as pairs, since JSON would turn every key into text
        pairs = [[encode(x, arrays, f"{where}.{k}") for x in (k, v)] for k, v in value.items()]
        return {"dict": pairs}
    raise UserError(
        f"{where} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "Use plain dicts, lists, tuples, numbers, text and arrays."
    )


def as_saved(value: Any, where: str) -> Any:
    """What a checkpoint would give back. Faults show now, and resuming brings no new types."""
    arrays: dict[str, np.ndarray] = {}
    return decode(encode(value, arrays, where), arrays)


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(v, arrays) for v in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in ("array", "scalar"):
        return arrays[content] if kind == "array" else arrays[content][()]
    return {"tuple": tuple, "dict": dict}[kind](decode(content, arrays))
