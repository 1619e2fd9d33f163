"""The bundled configs, and the loading of any config by name or file."""

import importlib
import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING

from jaxrl.errors import UserError, suggest

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def bundled() -> dict[str, Path]:
    """Each bundled config's name and file."""
    files = sorted(Path(__file__).parent.glob("*/[!_]*.py"))
    return {f"{file.parent.name}/{file.stem}": file for file in files}


def load_config(name: str | os.PathLike[str]) -> "ConfigDict":
    """A new copy of a bundled config or of a file's, with an optional `:scale`."""
    from ml_collections import ConfigDict

    from jaxrl.run import user_code

    source, colon, scale = os.fspath(name).rpartition(":")
    if not colon or scale.endswith(".py"):
        source, scale = os.fspath(name), ""
    if source.endswith(".py"):
        module = user_code.load_file(source)
    elif source in bundled():
        module = importlib.import_module(f"jaxrl.configs.{source.replace('/', '.')}")
    else:
        raise UserError(f"There is no config {source!r}. {suggest(source, bundled())}")
    if not callable(get_config := getattr(module, "get_config", None)):
        raise UserError(f"{source} has no function get_config().")
    if scale and not inspect.signature(get_config).parameters:
        raise UserError(f"{source} has no scales: its get_config() takes no argument.")
    try:
        config = get_config(scale) if scale else get_config()
    except Exception as error:
        if not user_code.is_user_file(module):
            raise
        raise UserError(user_code.describe_error(error, Path(source).resolve())) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {source} must return a ConfigDict, not {config!r:.60}.")
    return config


def check_scale(scale: str, *known: str) -> None:
    if scale not in known:
        raise UserError(f"This config has no scale {scale!r}. {suggest(scale, known)}")
