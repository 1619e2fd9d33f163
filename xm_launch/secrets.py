"""Keeps tokens out of manifests, scripts and run folders, which many people can read."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jaxrl.errors import UserError

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|AUTH|CREDENTIALS?|(API)?KEY)$|(^|_)SECRET_", re.I
)
_SECRET_VALUE = re.compile(
    r"\b(hf_[A-Za-z0-9]{30}|sk-[\w-]{30}|gh[ps]_\w{30}|github_pat_|ya29\.)|PRIVATE KEY-----|--(token|password)\b|://[^/\s]+:[^/\s]+@"
)
_SHORTEST_SECRET = 12


def parse_variables(entries: Sequence[str], flag: str) -> dict[str, str]:
    found = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (equals and re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name)):
            raise UserError(f"{flag} takes NAME=VALUE, with the name of an environment variable.")
        found[name] = value
    return found


def refuse_plain(env: Mapping[str, str], others: Iterable[tuple[str, str]]) -> None:
    """`others` are texts that will be written down, each with where it came from."""
    advice = "Store it as a secret, and pass --secret VARIABLE=NAME_OF_THE_SECRET."
    for name in (n for n in env if _SECRET_NAME.search(n) and not env[n].startswith("/")):
        raise UserError(f"--env {name} would be written into the job as plain text. {advice}")
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    own = [value for value in named if value[_SHORTEST_SECRET:] and not value.startswith("/")]
    for where, text in [*((f"--env {k}", v) for k, v in env.items()), *others]:
        if _SECRET_VALUE.search(text) or any(value in text for value in own):
            raise UserError(f"{where} seems to hold a token, which would be written down. {advice}")


def files_of(secrets: Mapping[str, str]) -> dict[str, Path]:
    """Where a backend has no store for secrets, each is a file that is read as the job starts."""
    found = {name: Path(file).expanduser().absolute() for name, file in secrets.items()}
    for name, file in found.items():
        if not file.is_file():
            raise UserError(f"Here --secret {name} must name a file that holds it. There is none.")
    return found
