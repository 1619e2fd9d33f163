"""The slot `config.start`: one run's weights and normalisers, as another's first."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.run import files, folder
from jaxrl.run.checkpoints import by_name
from jaxrl.run.options import FilePath
from jaxrl.run.parts import Part, Slot, part
from jaxrl.run.results import open_run

logger = logging.getLogger(__name__)

__all__ = ["trained"]

_FILE = "weights.safetensors"
_FRESH = re.compile(r"\.optimizer\.|\.skipped$|^normalisers\..*\.running$")
Weights = Mapping[str, np.ndarray]


def trained(*, path: FilePath) -> Weights:
    """From a control run's export, or from the newest checkpoint in its run folder."""
    place = files.locate(path) if files.is_remote(path) else files.on_disk(path)
    if (place / folder.MANIFEST).exists():
        return open_run(place)._weights()
    try:
        return safetensors.numpy.load_file(files.on_disk(path) / _FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"config.start: {path} is no control run or export. {error}") from error


def _named(path: str) -> ConfigDict:
    return part(trained, path=path)


StartPart = Annotated[
    Part,
    Slot(
        __name__,
        natural=_named,
        after_stage=lambda export, stage: Part(trained, {"path": export}),
        inherits={"env": "env", "dataset": "dataset"},
        for_training=True,
    ),
]


def named_weights(model: Any) -> dict[str, Any]:
    """By name, all that another run may start from. Optimisers start afresh."""
    return {
        name: array
        for name, array in by_name(model).items()
        if not (_FRESH.search(name) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))
    }


def save(model: Any, export: Path) -> None:
    arrays = {name: np.array(array) for name, array in named_weights(model).items()}
    safetensors.numpy.save_file(arrays, export / _FILE)


def fitting(weights: Weights, model: Any) -> dict[str, np.ndarray]:
    """Those for the abstract `model`. Each piece, such as an actor, comes whole or not at all."""
    own = named_weights(model)
    theirs, ours = (set(map(_piece, names)) for names in (weights, own))
    if unlike := [p for p in theirs ^ ours if p.startswith("normalisers.observations")]:
        raise UserError(f"config.normalise must be as in config.start. Only one has {unlike[0]}.")
    if not any(piece.startswith(("agent", "model")) for piece in theirs & ours):
        raise UserError(f"config.start has {sorted(theirs)}, but this run needs {sorted(ours)}.")
    for name in sorted({*own, *weights}):
        found, wanted = (
            list(side[name].shape) if name in side else None for side in (weights, own)
        )
        if _piece(name) in theirs & ours and found != wanted:
            raise UserError(
                f"In config.start, {name} is {found or 'missing'}, but this run's is "
                f"{wanted or 'missing'}. Give both the same networks."
            )
    if fresh := sorted(ours - theirs):
        logger.info("config.start has no %s, so that starts afresh.", " or ".join(fresh))
    return {name: weights[name].astype(own[name].dtype) for name in own if name in weights}


def _piece(name: str) -> str:
    return ".".join(name.split(".")[:2])
