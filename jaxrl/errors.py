"""Errors that the user can mend, and the wording they share."""

import difflib
import errno
import importlib
import re
import shlex
import sys
from collections.abc import Iterable
from types import ModuleType


class UserError(ValueError):
    """A mistake in a config, file or argument. The command line shows it without a traceback."""


class PassingError(UserError):
    """A fault of a network or a store, after which the same command may well succeed."""


def is_passing(error: BaseException | None) -> bool:
    """Looks through its causes too, since libraries wrap one another's errors."""
    if error is None:
        return False
    return (
        isinstance(error, PassingError | ConnectionError | TimeoutError)
        or getattr(error, "errno", None) in (errno.ESTALE, errno.EHOSTUNREACH, errno.ENETUNREACH)
        or getattr(error, "code", None) in (408, 429, 500, 502, 503, 504)
        or type(error).__module__.startswith("aiohttp")
        or type(error).__name__ == "TransportError"  # Google's, from renewing a token
        or bool(re.search(r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED):", str(error)))
        or is_passing(error.__cause__)
    )


def from_cause(error: BaseException, message: str) -> UserError:
    return (PassingError if is_passing(error) else UserError)(message)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest of `known`, or all of them if none is near."""
    known = sorted(known)
    within = [one for one in known if one.endswith(f"/{name}")]  # as `grpo` for `language/grpo`
    if nearest := within or difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:40])}{', ...' if len(known) > 40 else '.'}"


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # This Python has jaxrl, so pip fetches only the extra, with or without a clone.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"jaxrl[{extra}]"])
        raise UserError(f"This needs the {extra!r} extra ({error}). Run: {command}") from error
