"""Files on a disk or in Google Cloud Storage, where nothing can be appended to or renamed.

A `gs://` path is an `etils.epath.Path`. It is typed as a `Path`, whose common methods it has.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import filelock

from jaxrl.errors import UserError, from_cause
from jaxrl.run.cache import cache_folder

SHIPPED = "JAXRL_SHIPPED"  # in a launched job, the folder that stands for the user's `/`
SHIPPED_HOME = "JAXRL_SHIPPED_HOME"  # and what `~` meant to them
_CHUNK = 2**24


def locate(path: str | os.PathLike[str]) -> Path:
    """An absolute local path, or a path within a bucket."""
    if not is_remote(path):
        return Path(os.fspath(path)).expanduser().resolve()
    text = os.fspath(path).rstrip("/")
    if not re.fullmatch(r"gs://[^/]+/.+", text):
        raise UserError(f"{text}: use a local path, or one such as gs://bucket/folder.")
    if found := re.search(r"[][*?#]", text):
        raise UserError(f"{text}: storage tools read {found[0]!r} as a pattern. Leave it out.")
    import fsspec.config
    from etils import epath

    # By default a listing is kept for ever, which would hide what other hosts write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return cast(Path, epath.Path(text))


def is_remote(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def write_bytes(path: Path, data: bytes) -> None:
    """Leaves either the old file or the whole new one."""
    if is_remote(path):
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes().decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise from_cause(error, f"Cannot read {path}: {error}") from error


def names(folder: Path) -> list[str]:
    """What is in a folder, apart from hidden files. A missing folder is empty."""
    _, folders, files = next(_walk(folder), ("", [], []))
    return sorted({name for name in [*folders, *files] if name and not name.startswith(".")})


def within(folder: Path) -> list[str]:
    """The files at any depth, by their relative paths, apart from hidden ones."""
    top = str(folder).removeprefix("gs://")
    found = (
        f"{str(root).removeprefix('gs://')}/{name}".removeprefix(top)
        for root, _, files in _walk(folder)
        for name in files
        if name
    )
    return sorted(name[1:] for name in found if "/." not in name)


def size(path: Path) -> int:
    return cast(Any, path.stat()).length if is_remote(path) else path.stat().st_size


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if is_remote(path):
        cast(Any, path).rmtree(missing_ok=True)
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy(source: Path, target: Path) -> None:
    """A file or a folder that will not change, so that on one disk the two may share blocks."""
    pairs = [(source / n, target / n) for n in within(source)] if source.is_dir() else None
    for old, new in [(source, target)] if pairs is None else pairs:
        if not is_remote(new):
            new.parent.mkdir(parents=True, exist_ok=True)
            new.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                if not is_remote(old):
                    os.link(old, new)
                    continue
        with old.open("rb") as reader, new.open("wb") as writer:
            shutil.copyfileobj(reader, writer, _CHUNK)


def move(source: Path, target: Path) -> None:
    if is_remote(source) or is_remote(target) or target.exists():
        copy(source, target)
        remove(source)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


def on_disk(path: str | os.PathLike[str]) -> Path:
    """Where this machine can read an input: itself, its copy in a launched job, or a download."""
    if is_remote(path):
        return _downloaded(locate(path))
    if not (root := os.environ.get(SHIPPED)):
        return Path(path).expanduser()
    shipped = Path(root + original(path))
    return shipped if shipped.exists() else Path(original(path))


def original(path: str | os.PathLike[str]) -> str:
    """An absolute path as on the machine that launched the job, so that configs stay equal."""
    home = os.environ.get(SHIPPED_HOME)
    text = (
        re.sub("^~(?=/|$)", lambda _: home, os.fspath(path)) if home else os.path.expanduser(path)
    )
    return os.path.abspath(text).removeprefix(os.environ.get(SHIPPED, "")) or "/"


@contextlib.contextmanager
def reaching(path: Path, purpose: str) -> Iterator[None]:
    """Names the path in any error from its disk or store."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a store's clients each have their own kinds
        if not (isinstance(error, OSError) or is_remote(path)):
            raise
        raise from_cause(error, f"Cannot {purpose} {path}: {error}") from error


def _walk(folder: Path) -> Iterator[tuple[Any, list[str], list[str]]]:
    """In a bucket, an object that only stands for a folder shows as a file with no name."""

    def fail(error: OSError) -> None:  # by default, a listing that fails looks empty
        if not isinstance(error, FileNotFoundError):
            raise error

    if is_remote(folder):
        return cast(Any, folder).walk(on_error=fail)
    return os.walk(folder, onerror=fail, followlinks=True)


def _downloaded(path: Path) -> Path:
    with reaching(path, "download"):
        if not path.exists():
            raise UserError(f"There is nothing at {path}.")
        each = [path / name for name in within(path)] if path.is_dir() else [path]
        version = repr([(str(file), file.stat()) for file in each])
        folder = cache_folder() / "downloads" / hashlib.sha256(version.encode()).hexdigest()[:16]
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                copy(path, (partial := folder.with_suffix(".partial")) / path.name)
                partial.rename(folder)
    return folder / path.name
