"""Errors that the user can mend, and the wording they share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(ValueError):
    """A mistake in a config, file or argument. The command line shows it without a traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest of `known`, or all of them if none is near."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:40])}{', ...' if len(known) > 40 else '.'}"


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the {extra!r} extra ({error}). "
            f'In your clone of jaxrl, run: pip install -e ".[{extra}]"'
        ) from error
