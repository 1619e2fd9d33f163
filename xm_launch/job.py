"""What is to be run, whichever backend runs it."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrl.errors import UserError
from jaxrl.run import files
from jaxrl.studies.points import Point

# Kubernetes allows a pod's name 63 characters, and adds to ours.
_LONGEST_NAME = 36


class Unit(NamedTuple):
    """One run: its name in a cluster, and what follows `jaxrl train`."""

    name: str
    point: Point
    workdir: str

    @property
    def arguments(self) -> list[str]:
        return [str(self.point.config), f"--workdir={self.workdir}", *self.point.flags]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """The runs of one launch.

    Attributes:
      on: the machines that each of them takes, such as `v6e-256`.
      env: plain variables for every process.
      secrets: variables, each with the name of the secret that holds its value.
      include: files and folders to take along, besides those that the config names.
    """

    points: Sequence[Point]
    on: str
    workdir: str
    name: str
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    secrets: Mapping[str, str] = dataclasses.field(default_factory=dict)
    include: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", self.name) or self.name[_LONGEST_NAME:]:
            raise UserError(
                f"--name takes up to {_LONGEST_NAME} lower-case letters, digits and inner hyphens, "
                f"with a letter first. It was given {self.name!r}."
            )

    @property
    def units(self) -> list[Unit]:
        """A run's name depends on its folder alone, so it stays the same if the sweep grows."""
        return [
            Unit(f"{self.name}-{_digest(p.folder)}", p, f"{self.workdir}/{p.folder}")
            if p.folder
            else Unit(self.name, p, self.workdir)
            for p in self.points
        ]

    @property
    def folder(self) -> Path:
        """Keeps what was submitted."""
        return Path("launches", self.name).absolute()

    @property
    def variables(self) -> dict[str, str]:
        # Hosts must run the same Python in step, and the order of a set depends on the hash seed.
        return {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", **self.env}

    def require_bucket(self, backend: str) -> None:
        if not files.is_remote(self.workdir):
            raise UserError(
                f"With {backend}, hosts share no disk and keep none. "
                "Give a --workdir such as gs://bucket/run."
            )

    def require_fit(self, devices: int) -> None:
        """Finds now what would otherwise show only once the machines are paid for."""
        for point in self.points:
            if devices % (wanted := point.checked().devices):
                raise UserError(
                    f"config.mesh ({wanted} devices) does not divide {self.on}'s {devices}."
                )


def default_name(workdir: str) -> str:
    words = re.findall("[a-z0-9]+", workdir.rpartition("/")[2].lower())
    stem = "-".join(words if words and words[0][0].isalpha() else ["run", *words])
    return f"{stem[: _LONGEST_NAME - 7].rstrip('-')}-{_digest(workdir)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
