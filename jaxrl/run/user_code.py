"""Loads users' own Python files, and carries their functions to other processes."""

import ast
import hashlib
import importlib.util
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from jaxrl.errors import UserError, suggest
from jaxrl.run import files

_PREFIX = "jaxrl_user_"
_loaded: dict[str, tuple[Path, bytes]] = {}  # module name: its file, and the text that was run


def load_file(path: str | Path) -> ModuleType:
    """Runs a file as a module, once for each version of its text."""
    path = files.on_disk(path).resolve()
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    source = path.read_bytes()
    name = _PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:12]
    return sys.modules.get(name) or _execute(name, path, source)


def load_function(reference: str) -> Callable[..., Any]:
    """The function that `file.py:function` names."""
    path, _, name = reference.rpartition(":")
    module = load_file(path)
    if not callable(fn := getattr(module, name, None)):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise UserError(f"{path} has no function {name!r}. {suggest(name, own)}")
    return fn


def loaded_files() -> list[Path]:
    return [path for path, _ in _loaded.values() if path.is_file()]


def is_user_file(module: ModuleType) -> bool:
    return module.__name__.startswith(_PREFIX)


def source_files(path: Path) -> dict[str, bytes]:
    """A file and the neighbours that it imports, by their paths from its folder."""
    found: dict[str, bytes] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if (name := file.relative_to(path.parent).as_posix()) in found:
            continue
        found[name] = file.read_bytes()
        for imported in _imported_names(found[name]) - {"jaxrl"}:
            if (path.parent / imported / "__init__.py").is_file():
                waiting += (path.parent / imported).rglob("*.py")
            elif (neighbour := path.parent / f"{imported}.py").is_file():
                waiting.append(neighbour)
    return found


def dumps(value: Any) -> bytes:
    """Serialises functions for `loads`. Those from a notebook or script travel by value."""
    return pickle.dumps((cloudpickle.dumps(value), _loaded))


def loads(data: bytes) -> Any:
    """Undoes `dumps`, running only the user files that the value refers to."""
    payload, sources = pickle.loads(data)

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in sources and module not in sys.modules:
                _execute(module, *sources[module])
            return super().find_class(module, name)

    return Reader(io.BytesIO(payload)).load()


def describe_error(error: BaseException, path: Path) -> str:
    """One line on an exception, with the last place in `path` that it passed."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    place = f"{path}, line {frames[-1].lineno}" if frames else str(path)
    return f"{place}: {type(error).__name__}: {error}"


def blame(error: BaseException) -> str | None:
    """The places in users' own files that an exception passed, if it passed any."""
    own = {str(path) for path, _ in _loaded.values()}
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
    places = "".join(f"\n  at {f.filename}, line {f.lineno}: {f.line}" for f in frames)
    headline = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {headline}{places}" if frames else None


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise UserError(f"{path} is not a Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a user's `random.py` shadows nothing
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise UserError(describe_error(error, path)) from error
    _loaded[name] = (path, source)
    return module


def _imported_names(source: bytes) -> set[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a neighbour that nothing has run
        return set()
    names = []
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.append(statement.module)
    return {name.partition(".")[0] for name in names}
