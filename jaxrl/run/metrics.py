"""What a run logs, as numbers and as lines."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run import files


def numbers(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """The scalar metrics as JSON values, with `None` for any that is not finite."""
    scalars = {k: v for k, v in mean_over_seeds(metrics).items() if not isinstance(v, list | dict)}
    plain = {k: np.asarray(v).item() for k, v in scalars.items()}
    return {k: v if math.isfinite(v) else None for k, v in plain.items()}


def mean_over_seeds(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out seeds that have no value in training, such as those with no finished episode."""

    def mean(name: str, values: np.ndarray) -> Any:
        if values.dtype == object:  # a dict of arrays from each seed, which has no mean
            return values[0]
        known = values if name.startswith("eval/") else values[~np.isnan(values)]
        return known.item() if known.size == 1 else known.mean() if known.size else math.nan

    return {
        k: mean(k, v) if isinstance(v, np.ndarray) and v.ndim else v for k, v in metrics.items()
    }


def read_lines(path: Path, *, skip_damage: bool = False) -> Iterator[tuple[dict[str, Any], int]]:
    """Each object in a log and the offset of its end, ignoring a last line that was cut short."""
    if not path.exists():
        return
    # A bucket's object is read in one go, since the run may replace it at any time.
    with io.BytesIO(path.read_bytes()) if files.is_remote(path) else path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            end += len(line)
            try:
                if line.endswith(b"\n") and line.strip():
                    yield json.loads(line), end
            except ValueError as error:
                if not skip_damage:
                    raise UserError(f"{path}, line {number} is damaged: {error}") from error
