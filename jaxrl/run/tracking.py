"""Weights & Biases, for a config that names a project in `wandb`."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError, import_extra
from jaxrl.run import files
from jaxrl.run import folder as layout
from jaxrl.run.cache import cache_folder
from jaxrl.run.metrics import numbers


class Tracker:
    """A run that resumes goes on as the same run there. The arms of a sweep are its groups."""

    def __init__(self, project: str, folder: Path) -> None:
        wandb = import_extra("wandb", extra="wandb")
        identity = f"{folder} {layout.read_manifest(folder)['created']}"
        in_sweep = folder.name.startswith("seed_")
        try:
            self._run = wandb.init(
                project=project.rpartition("/")[2],
                entity=project.rpartition("/")[0] or None,
                id=hashlib.sha256(identity.encode()).hexdigest()[:16],
                name=f"{folder.parent.name}/{folder.name}" if in_sweep else folder.name,
                group=folder.parent.name if in_sweep else None,
                config=files.read_json(folder / layout.CONFIG),
                dir=os.environ.get("WANDB_DIR") or cache_folder(),
                resume="allow",
                reinit="create_new",
                allow_val_change=True,
            )
        except wandb.Error as error:
            raise UserError(f"config.wandb: {error} Log in, or set WANDB_MODE=offline.") from error
        # Its own step can only rise, but a resumed run repeats those after its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, metrics: Mapping[str, Any]) -> None:
        self._run.log({"step": step} | {k: v for k, v in numbers(metrics).items() if v is not None})

    def close(self) -> None:
        self._run.finish()
