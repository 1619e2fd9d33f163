"""One writer for each run folder. A lock that a killed run has left is never in the way."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxrl.errors import UserError
from jaxrl.run import files

logger = logging.getLogger(__name__)

Check = Callable[[], None]  # raises if the folder is no longer ours
NAME = ".lock"
RENEWAL_SECONDS = 5.0
_MISSED_RENEWALS = 6


@contextlib.contextmanager
def hold(folder: Path) -> Iterator[Check]:
    if files.is_remote(folder):
        with files.reaching(folder, "lock"):
            lease = _Lease(folder)
        with contextlib.closing(lease):
            yield lease.renew
        return
    lock = filelock.FileLock(folder / NAME)  # which ends with its process, however that ends
    try:
        with files.reaching(folder, "lock"):
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(blocking=False)
        if not lock.is_locked:
            raise _taken(folder)
        yield lambda: None
    finally:
        lock.release()


class _Lease:
    """An object that its holder keeps rewriting, each time on condition that nobody else has.

    A newcomer watches it for a change, so no two machines' clocks are ever compared.
    """

    def __init__(self, folder: Path) -> None:
        import tensorstore  # epath has no conditional write

        bucket, _, prefix = str(folder).removeprefix("gs://").partition("/")
        spec = {"driver": "gcs", "bucket": bucket, "path": f"{prefix}/"}
        self._store: Any = tensorstore.KvStore.open(spec).result()
        self._folder, self._owner = folder, uuid.uuid4().hex.encode()
        self._writing, self._over = threading.Lock(), threading.Event()
        self._generation, self._written = self._wait_for_silence(), 0.0
        if not self._write():
            raise _taken(folder)
        self._renewer = threading.Thread(target=self._keep, daemon=True)
        self._renewer.start()

    def renew(self) -> None:
        # A store takes about one write a second to an object, and a fresh lease cannot be lost.
        if time.monotonic() > self._written + RENEWAL_SECONDS / 2 and not self._write():
            raise UserError(f"Another process has taken over {self._folder}, so this one stops.")

    def close(self) -> None:
        self._over.set()
        self._renewer.join()
        with contextlib.suppress(ValueError):  # then it runs out instead
            self._store.write(NAME, None, if_equal=self._generation).result()

    def _wait_for_silence(self) -> bytes:
        seen = self._store.read(NAME).result()
        patience = _MISSED_RENEWALS * RENEWAL_SECONDS
        if seen.state == "value":
            logger.info(
                "%s is locked. Waiting up to %g s for a sign of life.", self._folder, patience
            )
        deadline = time.monotonic() + patience
        while seen.state == "value" and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            before, seen = seen.stamp.generation, self._store.read(NAME).result()
            if seen.state == "value" and seen.stamp.generation != before:
                raise _taken(self._folder)
        return seen.stamp.generation

    def _write(self) -> bool:
        with self._writing:
            start = time.monotonic()
            stamp = self._store.write(NAME, self._owner, if_equal=self._generation).result()
            if not stamp.generation:  # which may be a write of ours whose answer was lost
                found = self._store.read(NAME).result()
                if found.value != self._owner:
                    return False
                stamp = found.stamp
            self._generation, self._written = stamp.generation, start
            return True

    def _keep(self) -> None:
        while not self._over.wait(RENEWAL_SECONDS):
            with contextlib.suppress(ValueError):  # the store may be back for the next
                self._write()


def _taken(folder: Path) -> UserError:
    return UserError(f"Another process is training in {folder}.")
