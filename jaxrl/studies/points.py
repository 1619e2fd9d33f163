"""The runs of a sweep: every combination of a grid's values, over seeds."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxrl.configs import load_config
from jaxrl.errors import UserError
from jaxrl.run.config import Config, check
from jaxrl.run.overrides import override

_LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Point:
    """An arm, or one run of it. `folder` is its place within a sweep's, or empty if alone."""

    config: str | ConfigDict
    overrides: Mapping[str, str]
    folder: str = ""
    arm: str = "sweep"

    def with_values(self, values: Mapping[str, str], folder: str) -> "Point":
        return Point(self.config, {**self.overrides, **values}, folder, self.arm)

    def load(self) -> ConfigDict:
        config = self.config if isinstance(self.config, ConfigDict) else load_config(self.config)
        return override(config, self.overrides)

    def checked(self) -> Config:
        config = check(self.load())
        config.experiment()  # which refuses options that cannot go together
        return config

    @property
    def flags(self) -> list[str]:
        return [f"--config.{name}={value}" for name, value in self.overrides.items()]


def parse_grid(entries: Sequence[str], flag: str = "--grid") -> dict[str, list[str]]:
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
            raise UserError(f"{flag} takes NAME=A,B, as in group_size=4,8. It was given {entry!r}.")
        if name in grid or len(set(values)) < len(values):
            raise UserError(f"{flag} {entry} repeats a name or a value.")
        grid[name] = values
    return grid


def as_texts(key: str, values: Sequence[Any]) -> list[str]:
    """Python values as the command line would give them."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UserError(f"The values of {key} must be a list, not {values!r}.")
    plain = [
        value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values
    ]
    if any(callable(value) or isinstance(value, ConfigDict) for value in plain):
        raise UserError(f"The values of {key} must be plain data. To vary a part, name two arms.")
    if not plain or len(texts := dict.fromkeys(map(str, plain))) < len(plain):
        raise UserError(f"{key} needs one or more values, none of them twice.")
    return list(texts)


def arms(
    configs: str | ConfigDict | Mapping[str, str | ConfigDict],
    overrides: Mapping[str, str],
    grid: Mapping[str, Sequence[str]],
) -> list[Point]:
    """Each config at each combination of the grid, checked."""
    if both := set(grid) & set(overrides):
        raise UserError(f"config.{min(both)} is both set by a flag and varied by --grid.")
    named = {"": configs} if isinstance(configs, str | os.PathLike | ConfigDict) else configs
    if not named or not isinstance(named, Mapping):
        raise UserError("A sweep takes a config, or a dict of them by their arms' names.")
    if "seed" in grid:
        raise UserError("Seeds are not arms. Use --seeds, which counts up from config.seed.")
    found = []
    for (name, config), values in itertools.product(
        named.items(), itertools.product(*grid.values())
    ):
        chosen = dict(zip(grid, values, strict=True))
        texts = str(name), ",".join(f"{key}={value}" for key, value in chosen.items())
        folder = "/".join(folder_name(text) for text in texts if text)
        found.append(
            arm := Point(
                config, {**overrides, **chosen}, folder, "/".join(filter(None, texts)) or "sweep"
            )
        )
        arm.checked()
    return found


def seeded(arms: Sequence[Point], seeds: int, flag: str = "--seeds") -> list[Point]:
    """Seeds count up from each arm's own. With `config.seeds`, a run holds that many of them."""
    found = []
    for arm in arms:
        config = check(arm.load())
        if seeds < 1 or seeds % config.seeds:
            raise UserError(
                f"{flag} must be a multiple of config.seeds ({config.seeds}), not {seeds}."
            )
        for seed in range(config.settings.seed, config.settings.seed + seeds, config.seeds):
            found.append(
                arm.with_values({"seed": str(seed)}, f"{arm.folder}/seed_{seed}".lstrip("/"))
            )
    return found


def folder_name(text: str) -> str:
    """Readable, safe on any disk or bucket, and different for different values."""
    safe = re.sub(r"[^A-Za-z0-9_.,=+ -]+|^[. ]", "_", text)[:_LONGEST_NAME]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
