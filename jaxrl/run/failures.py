"""Ends every process of a run when one fails. The rest would wait for it in a collective."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from jaxrl.run import hosts

_KEY = "jaxrl/failure"
_POLL_SECONDS = 0.2
_MEETING_SECONDS = 2  # for the others to fail in the same way
_PARTING_SECONDS = 1  # for them to hear of it, before the coordinator is gone
_watching = threading.Lock()


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """An exception that all processes meet is raised. Any other is shown by all, which exit."""
    if hosts.count() == 1 or not _watching.acquire(blocking=False):
        yield
        return
    over = threading.Event()
    (watcher := threading.Thread(target=_watch, args=(over,), daemon=True)).start()
    try:
        yield
    except BaseException as error:
        if not is_shared(error):
            status, text = hosts.verdict(error)
            report = json.dumps([status, f"Host {hosts.index()} failed: {text}"])
            with contextlib.suppress(RuntimeError):  # another was first, or the coordinator is dead
                hosts.client().key_value_set(_KEY, report)
            watcher.join(2 * _PARTING_SECONDS)
            _exit(report)
        raise
    finally:
        over.set()
        watcher.join()
        _watching.release()


def is_shared(error: BaseException) -> bool:
    """Whether every process is handling an exception, so that they can still act together."""
    if hosts.count() > 1 and "shared" not in vars(error):
        try:
            hosts.client().wait_at_barrier("jaxrl/failing", _MEETING_SECONDS * 1000)
            vars(error)["shared"] = True
        except RuntimeError:
            vars(error)["shared"] = False
    return vars(error).get("shared", True)


def shared(error: BaseException) -> BaseException:
    """Marks an exception that every process is known to raise."""
    vars(error)["shared"] = True
    return error


def _watch(over: threading.Event) -> None:
    while not over.wait(_POLL_SECONDS):
        with contextlib.suppress(RuntimeError):  # nothing has failed
            _exit(hosts.client().key_value_try_get(_KEY))


def _exit(report: str) -> NoReturn:
    status, text = json.loads(report)
    print(f"\njaxrl: error: {text}", file=sys.stderr, flush=True)
    time.sleep(_PARTING_SECONDS)
    os._exit(status)
