"""What a backend would submit: shown by a dry run, and otherwise carried out."""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.xm_launch.bundle import Bundle


@dataclasses.dataclass(frozen=True, kw_only=True)
class Submission:
    """`setup` and then `commands` run in `folder`, once `files` and `bundle` are there.

    Attributes:
      summary: one line on the machines.
      commands: which submit the runs. One that fails does not stop the rest.
      advice: commands for afterwards, by what they do.
      manifest: the one of `files` that a dry run prints as it is. Otherwise it prints a script.
      run: runs the job here and gives its status, in place of `commands`, which then only show it.
    """

    summary: str
    folder: Path
    commands: Sequence[Sequence[str]]
    setup: Sequence[Sequence[str]] = ()
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    bundle: Bundle | None = None
    advice: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    manifest: str | None = None
    run: Callable[[], int] | None = None

    def __str__(self) -> str:
        notes = [self.summary]
        if self.bundle:
            notes.append(f"In {self.folder}, {self.bundle.name} holds jaxrl and your files:")
            notes += [f"  {name}" for name in self.bundle.own_files or ["(none)"]]
        steps = [_heredoc(name, text) for name, text in self.files.items() if name != self.manifest]
        steps += map(shlex.join, [*self.setup, *self.commands])
        if self.manifest:
            return f"{_comment([*notes, *steps])}\n{self.files[self.manifest]}".rstrip("\n")
        return "\n".join(["#!/usr/bin/env bash", _comment(notes), *steps])

    def submit(self) -> int:
        """Returns the exit status."""
        for tool in () if self.run else {command[0] for command in [*self.setup, *self.commands]}:
            if shutil.which(tool) is None:
                raise UserError(f"{tool} is not installed. --dry-run shows what it would be given.")
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (self.folder / name).write_bytes(os.fsencode(text))
            (self.folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
        if self.bundle:
            self.bundle.write(self.folder)
        print(self.summary, file=sys.stderr)
        if self.run:
            return self.run()
        if failure := next(filter(None, map(self._failure, self.setup)), None):
            raise UserError(f"{failure}\nNo run was submitted.")
        if failures := "\n".join(filter(None, map(self._failure, self.commands))):
            raise UserError(
                f"{failures}\nAny other run was submitted. If a job of that name exists already, "
                f"stop it first.\n{self._advice()}"
            )
        print(f"Submitted. What was sent is in {self.folder}.\n{self._advice()}")
        return 0

    def _failure(self, command: Sequence[str]) -> str | None:
        status = subprocess.run(command, cwd=self.folder).returncode
        return f"This failed with status {status}: {shlex.join(command)}" if status else None

    def _advice(self) -> str:
        return "\n".join(
            f"{title}:\n  " + "\n  ".join(lines) for title, lines in self.advice.items()
        )


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def exports_from(commands: Mapping[str, Sequence[str]]) -> str:
    """Sets each variable to what a command prints, when the script runs."""
    return "".join(f"\n{k}=$({shlex.join(command)})\nexport {k}" for k, command in commands.items())


def _heredoc(name: str, text: str) -> str:
    end = "END"
    while end in text:
        end += "_"
    return f"cat >{shlex.quote(name)} <<'{end}'\n{text}{end}"


def _comment(texts: Sequence[str]) -> str:
    lines = (line for text in texts for line in text.splitlines())
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    return "\n".join(f"# {line}".rstrip() for line in printable)
