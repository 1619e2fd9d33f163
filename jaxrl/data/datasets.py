"""The slot `config.dataset`. Its parts are `(spaces, **options) -> episodes`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.data import episodes, formats
from jaxrl.data.episodes import Episode
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.run.options import Location
from jaxrl.run.parts import Function, Part, Slot, part

__all__ = ["joined", "stored"]

_Place = Annotated[str, Location(lambda text: not text.startswith(formats.MINARI))]


def _after_stage(folder: str, stage: Any) -> Part:
    if not stage.experiment.options.get("export_episodes"):
        raise UserError("To give a dataset, a stage must be a control config with export_episodes.")
    return Part(stored, {"path": folder})


def _named(path: str) -> ConfigDict:
    return part(stored, path=path)


DatasetPart = Annotated[
    Function,
    Slot(
        __name__,
        inputs=("spaces",),
        natural=_named,
        combine=lambda datasets: part(joined, datasets=datasets),
        after_stage=_after_stage,
        inherits={"env": "env"},
        for_training=True,
    ),
]


def stored(
    spaces: Spaces,
    *,
    path: _Place,
    split: str | None = None,
    observation: str | None = None,
    actions: bool = True,
    last_step_acts: bool = False,
    clip_actions: bool = False,
) -> Iterator[Episode]:
    """What `read_episodes` gives. Actions out of bounds are refused, unless `clip_actions`."""
    options: Any = {"split": split, "observation": observation, "last_step_acts": last_step_acts}
    for number, one in enumerate(formats.read_episodes(path, actions=actions, **options)):
        yield episodes.fitted(one, spaces, f"{path}, episode {number}", clip=clip_actions)


def joined(spaces: Spaces, *, datasets: Sequence[DatasetPart]) -> Iterator[Episode]:
    """The episodes of each in turn. A list in the slot means the same."""
    for dataset in datasets:
        yield from dataset(spaces)
