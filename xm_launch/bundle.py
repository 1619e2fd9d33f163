"""The archive that takes jaxrl as it is installed here, and the user's files, to other machines.

The user's files keep their absolute paths under `files/`, so no config has to be rewritten.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import io
import os
import re
import shlex
import sys
import sysconfig
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

import jaxrl
from jaxrl.data import datasets, formats, tables
from jaxrl.errors import UserError
from jaxrl.run import files, options, user_code
from jaxrl.run import folder as layout
from jaxrl.run.config import Config
from jaxrl.run.parts import Part
from jaxrl.xm_launch import secrets
from jaxrl.xm_launch.job import Job

_LARGEST, _SCANNED = 2**31, 2**20  # bytes: of all the files, and of one that is searched for tokens
_ALREADY_IMPORTED = frozenset(sys.modules)  # this module is imported before any config is loaded
# The parts that import an extra only once they run.
_EXTRAS = {name: name for name in ("gymnasium", "gymnax", "playground")}
_EXTRAS |= {"gsm8k": "tfds", "reasoning_gym": "reasoning-gym"}
_RUN = """#!/usr/bin/env bash
# Runs jaxrl from this archive, in the folder that the job was launched from.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd -P)
export PYTHONPATH="$root/source${{PYTHONPATH:+:$PYTHONPATH}}" {shipped}="$root/files"
export {variables}
mkdir -p "$root/files"{here}
cd "$root/files"{here}
exec "${{JAXRL_PYTHON:-python}}" -P -m jaxrl "$@"
"""


@dataclasses.dataclass(frozen=True)
class Bundle:
    """`contents` are by their names in the archive: a file to read, or text."""

    contents: Mapping[str, Path | str]

    @classmethod
    def of(cls, job: Job, *, data: bool, more: Mapping[str, str] | None = None) -> "Bundle":
        """Without `data`, files that the config only reads stay where they are."""
        parts = [part for point in job.points for part in _parts(point.checked())]
        named = [path for part in parts for path in _paths(part) if os.path.isabs(path)]
        if data:
            _refuse_unshippable(parts)
        own = dict(_code(job))
        packages: dict[str, Path] = {}
        for root, top in _imported():
            if any(root == file.parent for file in user_code.loaded_files()):
                own |= _tree(top, "")
            else:
                packages |= {f"source/{f.relative_to(root)}": f for f in _tree(top, "").values()}
        for path in [*(named if data else []), *job.include]:
            own |= _tree(
                Path(os.path.abspath(os.path.expanduser(path))), "--include" * (path in job.include)
            )
        _refuse_large({name: file.stat().st_size for name, file in own.items()})
        small = {name: file for name, file in own.items() if file.stat().st_size < _SCANNED}
        texts = ((name, file.read_text(errors="replace")) for name, file in small.items())
        secrets.refuse_plain({}, (pair for pair in texts if pair[0] not in named))
        package = Path(jaxrl.__file__).parent
        walk = os.walk(package, followlinks=True)
        source = [
            Path(root, n) for root, _, names in walk for n in names if n.endswith((".py", ".html"))
        ]
        variables = {files.SHIPPED_HOME: str(Path.home()), layout.LAUNCHED_COMMIT: layout.commit()}
        script = _RUN.format(
            shipped=files.SHIPPED,
            variables=" ".join(f"{k}={shlex.quote(v)}" for k, v in variables.items() if v),
            here=shlex.quote(os.getcwd()),
        )
        return cls(
            {"run.sh": script, **(more or {})}
            | {f"source/jaxrl/{file.relative_to(package)}": file for file in source}
            | packages
            | {f"files{name}": file for name, file in own.items()}
        )

    @functools.cached_property
    def name(self) -> str:
        """By content, so that a later launch changes nothing for a job that is still waiting."""
        digest = hashlib.sha256()
        for name in sorted(self.contents):
            with self._open(name) as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
        return f"bundle-{digest.hexdigest()[:12]}.tar.gz"

    @property
    def own_files(self) -> list[str]:
        return sorted(name.removeprefix("files") for name in self.contents if name[:6] == "files/")

    def write(self, folder: Path) -> None:
        partial = folder / f".{self.name}"
        with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
            for name, content in sorted(self.contents.items()):
                with self._open(name) as file:
                    entry = tarfile.TarInfo(name)
                    entry.size, entry.mode = file.seek(0, os.SEEK_END), 0o644
                    if isinstance(content, Path) and os.access(content, os.X_OK):
                        entry.mode = 0o755
                    file.seek(0)
                    archive.addfile(entry, file)
        partial.replace(folder / self.name)

    def _open(self, name: str) -> Any:
        content = self.contents[name]
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(os.fsencode(content))


def extras(job: Job) -> list[str]:
    """Those that the configs' own parts will ask for."""
    found = set()
    for part in (part for point in job.points for part in _parts(point.checked())):
        if part.name in _EXTRAS and part.fn.__module__.startswith("jaxrl."):
            found.add(_EXTRAS[part.name])
        if any(tables.suffix(path) == ".parquet" for path in _paths(part)):
            found.add("parquet")
        if part.fn is datasets.stored:
            found |= formats.extras(part.options["path"])
    return sorted(found)


def requirements(install: Sequence[str]) -> list[str]:
    """What a TPU host needs, at this machine's versions. `install` adds extras or packages."""
    extras = {
        "tpu",
        *set(install) & set(importlib.metadata.metadata("jaxrl").get_all("Provides-Extra", [])),
    }
    ours = map(Requirement, importlib.metadata.requires("jaxrl") or [])
    wanted = [
        r for r in ours if not r.marker or any(r.marker.evaluate({"extra": e}) for e in extras)
    ]
    try:
        wanted += [Requirement(text) for text in install if text not in extras]
    except InvalidRequirement as error:
        raise UserError(f"--install takes an extra, a package, or 'NAME @ URL': {error}") from None
    lines = set()
    for one in wanted:
        if one.name == "jaxrl":
            lines |= set(requirements(sorted(one.extras)))
            continue
        one.marker = None
        try:
            version = importlib.metadata.version(one.name).partition("+")[0]
            pinned = not one.url and one.specifier.contains(version, prereleases=True)
        except importlib.metadata.PackageNotFoundError:
            pinned = False
        more = f"[{','.join(sorted(one.extras))}]" * bool(one.extras)
        lines.add(f"{one.name}{more}=={version}" if pinned else str(one))
    return sorted(lines, key=str.lower)


def _code(job: Job) -> Iterator[tuple[str, Path]]:
    """Every file of the user's that loading the configs has run, and its neighbours."""
    texts = (
        text for point in job.points for text in (str(point.config), *point.overrides.values())
    )
    # Under the names that were typed as well, which may be links.
    typed = (os.path.expanduser(name) for text in texts for name in re.findall(r"[^,]+?\.py", text))
    for path in [*user_code.loaded_files(), *(Path(n) for n in typed if os.path.isfile(n))]:
        for name in user_code.source_files(real := path.resolve()):
            yield os.path.abspath(path.parent / name), real.parent / name


def _imported() -> set[tuple[Path, Path]]:
    """The uninstalled packages and modules that the configs import, each with its search path."""
    installed = [sys.prefix, sysconfig.get_path("stdlib"), os.path.dirname(jaxrl.__file__)]
    found = set()
    for name in set(sys.modules) - _ALREADY_IMPORTED:
        module = sys.modules[name]
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        ours = not file.is_file() or any(map(file.is_relative_to, installed))
        if not (ours or user_code.is_user_file(module) or "site-packages" in file.parts):
            depth = name.count(".") + (file.stem == "__init__")
            found.add((file.parents[depth], file.parents[depth - 1] if depth else file))
    return found


def _parts(value: Any) -> Iterator[Part]:
    if isinstance(value, Config):
        yield from _parts(value.experiment)
    elif isinstance(value, Part):
        yield value
        yield from _parts(list(value.options.values()))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)


def _paths(part: Part) -> Iterator[str]:
    for name, value in part.options.items():
        spec = options.option_spec(part.fn, name, part.slot, where=part.name)
        if spec.location and isinstance(value, str):
            yield value


def _refuse_unshippable(parts: Sequence[Part]) -> None:
    for path in (part.options["path"] for part in parts if part.fn is datasets.stored):
        if path.startswith(formats.MINARI) or Path(path).name == formats.minari.FILE:
            raise UserError(f"{path} would not reach the job whole. Name the dataset's folder.")


def _refuse_large(sizes: dict[str, int]) -> None:
    if (total := sum(sizes.values())) > _LARGEST:
        raise UserError(
            f"The job's files come to {total / 2**30:.1f} GiB, past the limit of "
            f"{_LARGEST / 2**30:g}. The largest is {max(sizes, key=sizes.__getitem__)}. "
            "Copy data and models to a bucket, and name them by their gs:// paths."
        )


def _tree(path: Path, flag: str) -> dict[str, Path]:
    """A folder's hidden files stay behind: they are often credentials."""
    if not path.exists():
        raise UserError(f"{flag or 'The config'} names {path}, which does not exist.")
    inside = (
        [path / n for n in files.within(path) if "__pycache__" not in n]
        if path.is_dir()
        else [path]
    )
    return {str(file): file for file in inside}
