"""Writes a checked config as JSON, with copies of the user's code, and reads it back."""

import dataclasses
import hashlib
import inspect
import json
import pkgutil
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError
from jaxrl.run import parts, user_code
from jaxrl.run.config import Config, Settings
from jaxrl.run.files import on_disk, original
from jaxrl.run.parts import Function, Part

Json = dict[str, Any]
CODE = "part_code"  # the key that names the folder with a part's source
_PICKLE, _OUTLINE = "function.pkl", "outline.txt"
_INTERACTIVE = "<interactive>"


def describe(config: Config) -> tuple[Json, dict[str, bytes]]:
    """The config as JSON, and the files of user code that it needs, by relative path."""
    files: dict[str, bytes] = {}

    def function(fn: Function, key: str) -> Json:
        name, sources = _identify(fn)
        if not sources:
            return {key: name}
        files.update({f"{_digest(sources)}/{path}": data for path, data in sources.items()})
        return {key: name, CODE: _digest(sources)}

    def visit(value: Any) -> Any:
        if isinstance(value, Config):
            head = function(value.experiment.fn, "experiment") | dataclasses.asdict(value.settings)
            return head | visit(value.experiment.options)
        if isinstance(value, Part):
            return function(value.fn, "part") | visit(value.options)
        if isinstance(value, Mapping):
            return {k: visit(v) for k, v in value.items()}
        return [visit(v) for v in value] if isinstance(value, list) else value

    return visit(config), files


def essence(config: Config) -> str:
    return json.dumps(bare(describe(config)[0]), sort_keys=True)


def bare(saved: Any) -> Any:
    """Without the places and digests of code, which moving or pickling it would change."""
    if isinstance(saved, dict):
        return {k: _head(saved) if k == "part" else bare(v) for k, v in saved.items() if k != CODE}
    return [bare(item) for item in saved] if isinstance(saved, list) else saved


def restore(saved: Any, code: Path) -> Any:
    """Undoes `describe`, given the folder with its files. This imports the config's functions."""
    if isinstance(saved, list):
        return [restore(v, code) for v in saved]
    if not isinstance(saved, dict):
        return saved
    entries = {k: restore(v, code) for k, v in saved.items() if k != CODE}
    for key in ("experiment", "part"):
        if key in saved:
            copy = on_disk(code / saved[CODE]) if CODE in saved else None
            return parts.node(entries | {key: _locate(saved[key], copy)})
    return entries


def is_edited(saved: Path, sources: Mapping[str, bytes]) -> bool:
    """Whether a part's files, by their names within its folder, are not those in `saved`."""
    names = [_OUTLINE] if _OUTLINE in sources else sources
    return any(not (saved / n).exists() or (saved / n).read_bytes() != sources[n] for n in names)


def differences(old: Any, new: Any, path: str = "config") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted path at which two saved configs differ, with both values."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and _head(old) == _head(new):
        for key in dict.fromkeys([*old, *new]):
            if key not in ("part", "experiment"):
                yield from differences(old.get(key), new.get(key), f"{path}.{key}")
    elif old != new:
        yield path, _brief(old), _brief(new)


def with_later_options(old: Any, new: Any, checked: Any) -> Any:
    """`old`, with each option that was added after it was saved, if `new` leaves it at its default.

    `new` describes `checked`. So a new option's default must do what was done without it.
    """
    if isinstance(old, list) and isinstance(checked, list) and len(old) == len(checked):
        return list(map(with_later_options, old, new, checked))
    if not (isinstance(checked, Config | Part) and isinstance(old, dict)):
        return old
    own = checked.experiment if isinstance(checked, Config) else checked
    values, usual = dict(own.options), parts.defaults(own.fn)
    if isinstance(checked, Config):
        values |= dataclasses.asdict(checked.settings)
        usual |= dataclasses.asdict(Settings())
    added = {k: new[k] for k in usual.keys() & values.keys() if _is_default(values[k], usual[k])}
    return added | {k: with_later_options(v, new.get(k), values.get(k)) for k, v in old.items()}


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list):
        several = list(default) if isinstance(default, list | tuple) else [default]
        return len(value) == len(several) and all(map(_is_default, value, several))
    if not (isinstance(value, Part) and callable(default)):
        return bool(value == default)
    usual, inherited = parts.part(default), value.slot.inherits if value.slot else {}
    own = (name for name in value.options if name not in inherited)
    return value.fn is usual.part and all(_is_default(value.options[k], usual.get(k)) for k in own)


def _head(saved: Json) -> str:
    """A part's function, wherever its file now lies."""
    return Path(saved.get("part") or saved.get("experiment") or "").name


def _brief(saved: Any) -> Any:
    if isinstance(saved, list):
        return [_brief(v) for v in saved]
    return (isinstance(saved, dict) and _head(saved)) or saved


def _identify(fn: Function) -> tuple[str, dict[str, bytes]]:
    """The name that `fn` is saved by, and its source unless it comes with an installed package."""
    name = parts.name_of(fn)
    module = sys.modules.get(getattr(fn, "__module__", None) or "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not fn:
        return f"{_INTERACTIVE}:{name}", _frozen(fn)
    path = Path(getattr(module, "__file__", None) or "")
    pieces = module.__name__.split(".")
    installed = pieces[0] in {"jaxrl", *sys.stdlib_module_names} or not path.is_file()
    installed = installed or bool({"site-packages", "dist-packages"} & set(path.parts))
    if user_code.is_user_file(module) or not (installed or module.__package__):
        return f"{original(path)}:{name}", user_code.source_files(path)
    packages = (".".join(pieces[: end + 1]) for end in range(len(pieces)))
    public = next(p for p in packages if getattr(sys.modules.get(p), name, None) is fn)
    return f"{public}.{name}", {} if installed else {path.name: path.read_bytes()}


def _frozen(fn: Function) -> dict[str, bytes]:
    try:
        files = {_PICKLE: user_code.dumps(fn), _OUTLINE: repr(_outline(fn)).encode()}
    except Exception as error:
        raise UserError(
            f"{parts.name_of(fn)} cannot be saved with the run ({error}). "
            "Define it at the top level of a file, and pass it as file.py:function."
        ) from error
    try:
        return files | {"source.txt": inspect.getsource(fn).encode()}
    except (OSError, TypeError):
        return files


def _outline(value: Any) -> Any:
    """A function's instructions and plain constants. Unlike its pickle, they survive a journey."""
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        shared = [value.__globals__.get(name) for name in value.__code__.co_names]
        return _outline(value.__code__), [_outline(x) for x in cells + shared if not callable(x)]
    if isinstance(value, types.CodeType):
        return value.co_code.hex(), value.co_names, list(map(_outline, value.co_consts))
    if isinstance(value, tuple):
        return list(map(_outline, value))
    return value if isinstance(value, bool | int | float | str) else None


def _digest(files: Mapping[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]


def _locate(name: str, copy: Path | None) -> Function:
    place, _, function = name.rpartition(":")
    try:
        if not place or copy is None:
            return pkgutil.resolve_name(name)
        if place == _INTERACTIVE:
            return user_code.loads((copy / _PICKLE).read_bytes())
    except Exception as error:
        raise UserError(f"The run's part {name} cannot be loaded here: {error!r}") from error
    # The original, while unchanged, can still find any data that lies beside it.
    own = on_disk(place)
    unchanged = own.is_file() and _digest(user_code.source_files(own)) == copy.name
    return user_code.load_function(f"{own if unchanged else copy / own.name}:{function}")
