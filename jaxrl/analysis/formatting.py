"""Numbers and intervals, as text and as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.stats.aggregates import Interval


def number(value: float, width: float = math.inf) -> str:
    """Three digits, or more if an interval of this `width` needs them to show."""
    finest = min(abs(value) / 100, width / 10 or math.inf) or 1
    decimals = max(math.ceil(-math.log10(finest) - 1e-9), 0)
    text = f"{value:,.{decimals}f}" if decimals <= 6 else f"{value:.3g}"
    return text.rstrip("0").rstrip(".") if decimals and "e" not in text and "." in text else text


def span(interval: Interval) -> str:
    width = interval.high - interval.low
    if not math.isfinite(width):
        return number(interval.estimate)
    return "{} [{}, {}]".format(*(number(end, width * (width > 1e-9)) for end in interval))


def plain(value: Any) -> Any:
    """As JSON, in which an end that is not known is null."""
    if isinstance(value, Interval):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
