"""Which folders in `checkpoints/` count. Nothing is renamed, and only our own work is deleted.

`STEP/` counts once it holds `commit.json`, unless a note lies beside it. `STEP.unfinished` marks
one that is being written or pruned, and `STEP.damaged` one that is kept but not used. If the name
of a step is taken, it is saved as `STEP.1`, and so on.
"""

import dataclasses
import itertools
import logging
import re
from pathlib import Path

from jaxrl.run import files

logger = logging.getLogger(__name__)

COMMIT, UNFINISHED, DAMAGED = "commit.json", ".unfinished", ".damaged"
_NAME = re.compile(r"([0-9]+)(\.[0-9]+)?")


@dataclasses.dataclass(frozen=True)
class Shelf:
    folder: Path

    def whole(self) -> dict[int, Path]:
        """Each saved step's folder, the oldest first."""
        places = {name: _NAME.fullmatch(name) for name in self._unmarked()}
        found = ((int(m[1]), self.folder / name) for name, m in places.items() if m)
        return dict(sorted((step, path) for step, path in found if (path / COMMIT).exists()))

    def begin(self, step: int) -> Path:
        taken = {name.removesuffix(DAMAGED) for name in files.names(self.folder)}
        names = (f"{step}.{number}" if number else str(step) for number in itertools.count())
        place = self.folder / next(name for name in names if name not in taken)
        files.write_bytes(_note(place, UNFINISHED), b"")
        return place

    def finish(self, place: Path) -> None:
        files.remove(_note(place, UNFINISHED))

    def discard(self, place: Path) -> None:
        if not _note(place, UNFINISHED).exists():
            files.write_bytes(_note(place, UNFINISHED), b"")
        files.remove(place)
        self.finish(place)

    def set_aside(self, place: Path, reason: str) -> None:
        files.write_bytes(_note(place, DAMAGED), f"{reason}\n".encode(errors="replace"))

    def prune(self, keep: int) -> None:
        for place in list(self.whole().values())[:-keep]:
            self.discard(place)

    def tidy(self) -> None:
        """Clears away what a killed run left half done."""
        for name in files.names(self.folder):
            if name.endswith(UNFINISHED) and _NAME.fullmatch(name.removesuffix(UNFINISHED)):
                self.discard(self.folder / name.removesuffix(UNFINISHED))

    def name_strays(self) -> None:
        known = {place.name for place in self.whole().values()}
        for name in sorted(set(self._unmarked()) - known):
            logger.warning(
                "%s is not a checkpoint with a %s. It is left as it is.", self.folder / name, COMMIT
            )

    def _unmarked(self) -> list[str]:
        names = files.names(self.folder)
        notes = {name for name in names if name.endswith((UNFINISHED, DAMAGED))}
        marked = notes | {note.rpartition(".")[0] for note in notes}
        return [name for name in names if name not in marked]


def _note(place: Path, ending: str) -> Path:
    return place.parent / f"{place.name}{ending}"
