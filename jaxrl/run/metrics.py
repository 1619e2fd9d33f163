"""Writes and reads what a run logs."""

import itertools
import json
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.run.folder import METRICS

logger = logging.getLogger(__name__)


def numbers(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """The scalar metrics as JSON values, with `None` for any that is not finite."""
    scalars = {k: v for k, v in metrics.items() if not isinstance(v, list | dict)}
    plain = {k: np.asarray(v).item() for k, v in scalars.items()}
    return {k: v if math.isfinite(v) else None for k, v in plain.items()}


def mean_over_seeds(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out seeds that have no value in training, such as those with no finished episode."""

    def mean(name: str, values: np.ndarray) -> Any:
        known = values if name.startswith("eval/") else values[~np.isnan(values)]
        return known.item() if known.size == 1 else known.mean() if known.size else math.nan

    return {
        k: mean(k, v) if isinstance(v, np.ndarray) and v.ndim else v for k, v in metrics.items()
    }


def read_lines(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each object in a log and the offset of its end, ignoring a last line that was cut short."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            end += len(line)
            try:
                if line.endswith(b"\n") and line.strip():
                    yield json.loads(line), end
            except ValueError as error:
                raise UserError(f"{path}, line {number} is damaged: {error}") from error


def set_aside_logs(folder: Path) -> None:
    """Keeps what a run with no checkpoint has logged, before another starts in its folder."""
    if any(line["step"] > 0 for line, _ in read_lines(folder / METRICS)):
        entries = [e for e in folder.iterdir() if not e.name.startswith((".", "earlier_"))]
        names = (folder / f"earlier_{number}" for number in itertools.count(1))
        (aside := next(name for name in names if not name.exists())).mkdir()
        for entry in entries:
            entry.rename(aside / entry.name)
        logger.warning("%s has no checkpoint to resume. Its files are now in %s", folder, aside)


class MetricsWriter:
    """Logs to a run folder, having dropped whatever was logged after step `last`."""

    def __init__(self, folder: Path, last: int) -> None:
        import tensorboardX  # not at the top: reading needs none

        self._folder = folder
        for log in folder.glob("*.jsonl"):
            if log.name == METRICS or _is_log(log):
                _cut(log, last)
        self._events = tensorboardX.SummaryWriter(str(folder / "tensorboard"), purge_step=last + 1)

    def write(self, step: int, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            if isinstance(value, list):
                self._append(f"{name}.jsonl", step, value)
            elif isinstance(value, dict):
                (self._folder / name).mkdir(exist_ok=True)
                np.savez_compressed(self._folder / name / f"{step}.npz", **value)
        scalars = numbers(metrics)
        self._append(METRICS, step, [scalars])
        for name, value in scalars.items():
            if value is not None:
                self._events.add_scalar(name, value, step)

    def amend(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Adds to the line of the last step."""
        log = self._folder / METRICS
        logged = next((line for line, _ in read_lines(log) if line["step"] == step), {})
        _cut(log, step - 1)
        kept = {k: math.nan if v is None else v for k, v in logged.items() if k != "step"}
        self.write(step, kept | dict(metrics))

    def close(self) -> None:
        self._events.close()

    def _append(self, name: str, step: int, objects: list[dict[str, Any]]) -> None:
        lines = (json.dumps({"step": step} | o, ensure_ascii=False, default=str) for o in objects)
        with (self._folder / name).open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write("".join(line + "\n" for line in lines))


def _cut(log: Path, last: int) -> None:
    size = max((end for line, end in read_lines(log) if line["step"] <= last), default=0)
    with log.open("ab") as file:
        file.truncate(size)


def _is_log(path: Path) -> bool:
    """Tells our logs from any file that the user has put beside them."""
    with path.open("rb") as file:
        return file.read(9) == b'{"step": '
