"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import dataclasses
import functools
import hashlib
import os
import re
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import disable_progress_bars

from jaxrl.errors import PassingError, UserError
from jaxrl.run.files import SHIPPED, on_disk, read_json

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """Weights are fetched last, so that a model we cannot run is refused before any download."""

    name: str
    revision: str | None = None

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self._snapshot / "config.json")

    @functools.cached_property
    def folder(self) -> Path:
        """Holds the config and tokenizer."""
        with disable_progress_bars():
            return self._fetch([*SMALL_FILES, INDEX], self._snapshot.name)

    @functools.cached_property
    def _snapshot(self) -> Path:
        """On the Hub it is named by its commit, which keeps later files to the same version."""
        with disable_progress_bars():  # which would otherwise show on every run
            folder = self._fetch(["config.json"], self.revision)
        if not (folder / "config.json").exists():
            hint = " It is a run folder: use `jaxrl export`." * (folder / "manifest.json").exists()
            raise UserError(f"{self.name} has no config.json, so it is not a model.{hint}")
        return folder

    @functools.cached_property
    def shards(self) -> list[Path]:
        names = [WEIGHTS]
        if (self.folder / INDEX).exists() and not (self.folder / WEIGHTS).exists():
            names = sorted(set(read_json(self.folder / INDEX).get("weight_map", {}).values()))
        if not all((self.folder / name).exists() for name in names):
            self._fetch(names, self._snapshot.name)
        for name in names:
            if not (self.folder / name).exists():
                raise UserError(f"{self.name} has no {name}. Weights must be in safetensors.")
        return [self.folder / name for name in names]

    def fingerprint(self) -> str:
        small = [self.folder / name for name in SMALL_FILES if (self.folder / name).exists()]
        return hashlib.sha256("".join(map(_sha256, self.shards + small)).encode()).hexdigest()

    def _fetch(self, files: list[str], revision: str | None) -> Path:
        if (local := on_disk(self.name)).is_dir():
            return local.resolve()
        if local.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise UserError(f"The model {self.name!r} is neither a folder nor a Hugging Face id.")
        try:
            return Path(
                huggingface_hub.snapshot_download(
                    self.name, revision=revision, allow_patterns=files
                )
            )
        except GatedRepoError as error:
            raise UserError(
                f"{self.name} is gated. Accept its licence on huggingface.co and set HF_TOKEN."
            ) from error
        except (RepositoryNotFoundError, RevisionNotFoundError) as error:
            at = f" at revision {revision}" if revision else ""
            raise UserError(
                f"There is no folder {self.name!r}, nor a public Hugging Face model of that "
                f"name{at}. For a private one, set HF_TOKEN."
            ) from error
        except Exception as error:  # each HTTP library has its own
            reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
            # A launched job should outlast the Hub's limit on many hosts at once.
            raise (PassingError if SHIPPED in os.environ else UserError)(
                f"There is no folder {self.name!r}, and it could not be downloaded: {reason}"
            ) from error


def _sha256(path: Path) -> str:
    if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name):  # the Hub's cache has done it
        return blob
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
