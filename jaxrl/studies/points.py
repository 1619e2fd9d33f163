"""The runs of a sweep: every combination of a grid's values, over seeds."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from jaxrl.configs import load_config
from jaxrl.errors import UserError
from jaxrl.run.config import Config, check
from jaxrl.run.overrides import override

_LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Point:
    """One run. `folder` is its place within the sweep's, and empty for a run on its own."""

    config: str
    overrides: Mapping[str, str]
    folder: str = ""

    def load(self) -> ConfigDict:
        return override(load_config(self.config), self.overrides)

    def checked(self) -> Config:
        config = check(self.load())
        config.experiment()  # which refuses options that cannot go together
        return config

    @property
    def flags(self) -> list[str]:
        return [f"--config.{name}={value}" for name, value in self.overrides.items()]


def parse_grid(entries: Sequence[str]) -> dict[str, list[str]]:
    """Reads `NAME=A,B`. A comma within brackets belongs to its value."""
    grid: dict[str, list[str]] = {}
    for entry in entries:
        name, _, text = entry.removeprefix("config.").partition("=")
        values, depth = [""], 0
        for character in text:
            depth += (character in "[({") - (character in "])}")
            if character == "," and not depth:
                values.append("")
            else:
                values[-1] += character
        values = [value.strip() for value in values]
        if not (name and all(values)):
            raise UserError(f"--grid takes NAME=A,B, as in group_size=4,8. It was given {entry!r}.")
        if name in grid or len(set(values)) < len(values):
            raise UserError(f"--grid {entry} repeats a name or a value.")
        grid[name] = values
    return grid


def expand(
    config: str, overrides: Mapping[str, str], grid: Mapping[str, Sequence[str]], seeds: int | None
) -> list[Point]:
    """Seeds count up from the config's own. Each arm is a folder, with one for each seed in it."""
    if both := set(grid) & set(overrides):
        raise UserError(f"config.{min(both)} is both set by a flag and varied by --grid.")
    if seeds is not None and (seeds < 1 or "seed" in grid):
        raise UserError("--seeds must be at least 1, and cannot go with a --grid over `seed`.")
    points = []
    for values in itertools.product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        arm = Point(config, {**overrides, **chosen}, folder_name(chosen))
        checked = arm.checked()
        if seeds is None:
            points.append(arm)
        for seed in range(first := checked.settings.seed, first + (seeds or 0) * checked.seeds)[
            :: checked.seeds
        ]:
            folder = f"{arm.folder}/seed_{seed}".lstrip("/")
            points.append(Point(config, {**arm.overrides, "seed": str(seed)}, folder))
    return points


def folder_name(chosen: Mapping[str, str]) -> str:
    """Readable, safe on any disk or bucket, and different for different values."""
    text = ",".join(f"{name}={value}" for name, value in chosen.items())
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text)[:_LONGEST_NAME]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
