"""Writes what a run logs. For a bucket, the logs grow on this disk and are uploaded whole."""

import io
import itertools
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import PassingError
from jaxrl.run import events, files, locks
from jaxrl.run.folder import CHECKPOINTS, CONFIG, MANIFEST, METRICS, STAGES
from jaxrl.run.metrics import numbers, read_lines

logger = logging.getLogger(__name__)

_UPLOAD_SECONDS = 30
_UPLOAD_SHARE = 0.02  # of a run's time, however long its logs grow


def set_aside(folder: Path) -> None:
    """Keeps what a run with no checkpoint has logged, before another starts in its folder."""
    if not any(line["step"] > 0 for line, _ in read_lines(folder / METRICS, skip_damage=True)):
        return
    places = (folder / f"earlier_{number}" for number in itertools.count(1))
    aside = next(place for place in places if not (place / METRICS).exists())
    # The metrics go last and the manifest stays, so that a kill leaves this to be done again.
    for name in sorted(files.names(folder), key=METRICS.__eq__):
        if name in (MANIFEST, CONFIG):
            files.copy(folder / name, aside / name)
        elif name not in (CHECKPOINTS, STAGES) and not name.startswith("earlier_"):
            files.move(folder / name, aside / name)
    logger.warning("%s has no checkpoint to resume. Its logs are now in %s", folder, aside)


class LogWriter:
    """Logs to a run folder, having dropped whatever was logged after step `last`."""

    def __init__(self, folder: Path, last: int, still_ours: locks.Check) -> None:
        self._folder, self._still_ours = folder, still_ours
        self._local = Path(tempfile.mkdtemp("jaxrl")) if files.is_remote(folder) else folder
        self._changed: set[str] = set()
        self._next_upload = 0.0
        with files.reaching(folder, "write to"):
            for name in files.names(folder):
                if name == METRICS or (name.endswith(".jsonl") and _is_log(folder / name)):
                    self._cut(name, last)
            (self._local / "tensorboard").mkdir(exist_ok=True)
            self._events = f"tensorboard/{events.file_name()}"
            (self._local / self._events).write_bytes(events.opening(last + 1))

    def write(self, step: int, metrics: Mapping[str, Any]) -> None:
        with files.reaching(self._folder, "write to"):
            self._append(METRICS, _encode(step, self._write_others(step, metrics)))
        if time.monotonic() > self._next_upload:
            try:
                self.flush()
            except PassingError as error:  # only the flush before a checkpoint must succeed
                logger.warning("%s", error)
                self._next_upload = time.monotonic() + _UPLOAD_SECONDS

    def amend(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Adds to the line of the last step."""
        log = self._local / METRICS
        lines = list(read_lines(log))
        start = max((end for line, end in lines if line["step"] < step), default=0)
        logged = next((line for line, _ in lines if line["step"] == step), {})
        with files.reaching(self._folder, "write to"):
            line = _encode(step, logged | self._write_others(step, metrics))
            files.write_bytes(log, (log.read_bytes()[:start] if start else b"") + line)
        self._changed.add(METRICS)

    def flush(self) -> None:
        """Puts all that was written where it would outlive this machine."""
        start = time.monotonic()
        with files.reaching(self._folder, "write to"):
            if self._local == self._folder:
                for name in self._changed:
                    with (self._local / name).open("ab") as file:
                        os.fsync(file.fileno())
            elif self._changed:
                self._still_ours()
                for name in self._changed:
                    files.write_bytes(self._folder / name, (self._local / name).read_bytes())
        self._changed.clear()
        now = time.monotonic()
        self._next_upload = now + max(_UPLOAD_SECONDS, (now - start) / _UPLOAD_SHARE)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if self._local != self._folder:
                shutil.rmtree(self._local)

    def _write_others(self, step: int, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Writes all but the line of `metrics.jsonl`, which it returns."""
        for name, value in metrics.items():
            if isinstance(value, list):
                self._append(f"{name}.jsonl", b"".join(_encode(step, one) for one in value))
            elif isinstance(value, dict):
                np.savez_compressed(buffer := io.BytesIO(), **value)
                files.write_bytes(self._folder / name / f"{step}.npz", buffer.getvalue())
        scalars = numbers(metrics)
        known = {k: v for k, v in scalars.items() if v is not None}
        self._append(self._events, events.scalars(step, known))
        return scalars

    def _append(self, name: str, data: bytes) -> None:
        with (self._local / name).open("ab") as file:
            file.write(data)
        self._changed.add(name)

    def _cut(self, name: str, last: int) -> None:
        log = self._local / name
        if self._local != self._folder:
            files.copy(self._folder / name, log)
        lines = read_lines(log, skip_damage=True)  # a machine that dies can leave any tail
        size = max((end for line, end in lines if line["step"] <= last), default=0)
        if size < log.stat().st_size:
            os.truncate(log, size)
            self._changed.add(name)


def _encode(step: int, one: Mapping[str, Any]) -> bytes:
    text = json.dumps({"step": step, **one}, ensure_ascii=False, default=str)
    return f"{text}\n".encode(errors="backslashreplace")


def _is_log(path: Path) -> bool:
    """Tells our logs from any file that the user has put beside them."""
    with path.open("rb") as file:
        return b'{"step": '.startswith(file.read(9))  # a kill may have cut even this short
