"""The bundled configs, and the loading of any config by name or file."""

import importlib
import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jaxrl.errors import UserError, suggest

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from jaxrl.papers.claims import Claim

T = TypeVar("T")


def bundled() -> dict[str, Path]:
    """Each bundled config's name and file."""
    files = sorted(Path(__file__).parent.glob("*/[!_]*.py"))
    return {f"{file.parent.name}/{file.stem}": file for file in files}


def load_config(name: str | os.PathLike[str]) -> "ConfigDict":
    """A new copy of a bundled config or of a file's, with an optional `:scale`.

    A run's `config.json` gives that run's config, with the code that was saved beside it.
    """
    from ml_collections import ConfigDict

    if Path(name).name == "config.json":
        from jaxrl.run import files, folder, saved_config

        folder.read_manifest((path := files.locate(name)).parent)
        return saved_config.restore(files.read_json(path), path.parent / folder.CODE)
    return _call(os.fspath(name), "get_config", ConfigDict, bundled())


def load_claim(name: str | os.PathLike[str]) -> "Claim":
    from jaxrl.papers.claims import Claim

    papers = {k.removeprefix("papers/"): v for k, v in bundled().items() if k.startswith("papers/")}
    text = os.fspath(name)
    return _call(
        text if ".py" in text else text.removeprefix("papers/"), "get_claim", Claim, papers
    )


def _call(name: str, function: str, kind: type[T], known: dict[str, Path]) -> T:
    from jaxrl.run import user_code

    source, colon, scale = name.rpartition(":")
    if not colon or scale.endswith(".py"):
        source, scale = name, ""
    if source.endswith(".py"):
        module = user_code.load_file(source)
    elif file := known.get(source):
        module = importlib.import_module(f"jaxrl.configs.{file.parent.name}.{file.stem}")
    else:
        what = "paper" if function == "get_claim" else "config"
        raise UserError(f"There is no {what} {source!r}. {suggest(source, known)}")
    if not callable(get := getattr(module, function, None)):
        raise UserError(f"{source} has no function {function}().")
    if scale and not inspect.signature(get).parameters:
        raise UserError(f"{source} has no scales: its {function}() takes no argument.")
    try:
        made = get(scale) if scale else get()
    except Exception as error:
        if not user_code.is_user_file(module):
            raise
        raise UserError(user_code.describe_error(error, Path(source).resolve())) from error
    if not isinstance(made, kind):
        raise UserError(
            f"{function}() in {source} must return a {kind.__name__}, not {made!r:.60}."
        )
    return made


def check_scale(scale: str, *known: str) -> None:
    if scale not in known:
        raise UserError(f"This config has no scale {scale!r}. {suggest(scale, known)}")
