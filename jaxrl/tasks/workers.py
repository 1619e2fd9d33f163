"""Runs calls in processes that can be killed, which is the only sure way to end a hang."""

import asyncio
import collections
import contextlib
import dataclasses
import faulthandler
import inspect
import json
import math
import multiprocessing.connection as connections
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.errors import UserError
from jaxrl.run import user_code

Call = tuple[Callable[..., Any], Mapping[str, Any]]
_LOADING_SECONDS = 600  # a reward's imports do not count against its deadline
# Not `multiprocessing`: forking is unsafe beside JAX, and spawning reruns the user's script.
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from jaxrl.tasks.workers import serve; serve(int(sys.argv[2]))"
)


class Outcome(NamedTuple):
    """A finite `value`, or NaN with the kind of `failure` and a message."""

    value: float
    failure: str | None = None  # "error", "timeout" or "no_value"
    message: str = ""


def attempt(fn: Callable[..., Any], arguments: Mapping[str, Any]) -> Outcome:
    try:
        result = fn(**arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except UserError as error:
        return Outcome(math.nan, "error", str(error))
    except (Exception, SystemExit) as error:
        return raised(error)
    if result is None:
        return Outcome(math.nan, "no_value", "it returned None")
    try:
        value = math.fsum([result])  # unlike `float`, this refuses text
    except (TypeError, ValueError, OverflowError):
        return Outcome(math.nan, "error", f"it returned {result!r:.80}, which is not one number")
    if not math.isfinite(value):
        return Outcome(math.nan, "no_value", f"it returned {value}")
    return Outcome(value)


def raised(error: BaseException) -> Outcome:
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    places = "".join(f"\n  at {f.filename}, line {f.lineno}: {f.line}" for f in frames[-3:])
    return Outcome(math.nan, "error", f"{type(error).__name__}: {error}{places}")


def serve(descriptor: int) -> None:
    """A worker's life: load a call, say so, make it, and send the outcome."""
    connection = connections.Connection(descriptor)
    functions: dict[int, Callable[..., Any]] = {}
    with contextlib.suppress(EOFError, ConnectionError), open(os.devnull, "w") as nowhere:
        while True:
            key, function, arguments, timeout = connection.recv()
            try:
                if key not in functions:
                    functions[key] = user_code.loads(function)
                arguments = user_code.loads(arguments)
            except Exception as error:
                connection.send(raised(error))
                return
            connection.send(None)
            # If the trainer is killed, nobody else would end a hang. This timer needs no GIL.
            faulthandler.dump_traceback_later(timeout + 5, exit=True, file=nowhere)
            outcome = attempt(functions[key], arguments)
            faulthandler.cancel_dump_traceback_later()
            connection.send(outcome)


@dataclasses.dataclass(eq=False)
class _Worker:
    process: subprocess.Popen[bytes]
    connection: connections.Connection
    knows: set[int] = dataclasses.field(default_factory=set)
    call: int = -1
    loaded: bool = False
    deadline: float = math.inf

    @classmethod
    def start(cls) -> "_Worker":
        ours, theirs = connections.Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-uc", _START, json.dumps(sys.path), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"JAX_PLATFORMS": "cpu"},  # the trainer holds the accelerator
                start_new_session=True,  # out of reach of Ctrl-C, so that the step can finish
            )
        return cls(process, ours)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with anything that the reward started
        self.process.wait()
        self.connection.close()


class Workers:
    """Up to `count` processes, started when needed and replaced when they hang or die."""

    def __init__(self, count: int, timeout: float) -> None:
        self._count, self._timeout = count, timeout
        self._idle: list[_Worker] = []
        self._functions: dict[Callable[..., Any], bytes] = {}

    def run(self, calls: Sequence[Call]) -> Generator[tuple[int, Outcome], None, None]:
        """Yields each call's index and outcome, in the order that they finish."""
        waiting = collections.deque(range(len(calls)))
        busy: list[_Worker] = []
        try:
            while waiting or busy:
                while waiting and len(busy) < self._count:
                    busy.append(self._take())
                    self._send(busy[-1], index := waiting.popleft(), calls[index])
                patience = min(worker.deadline for worker in busy) - time.monotonic()
                connections.wait([worker.connection for worker in busy], max(patience, 0))
                for worker in list(busy):
                    if outcome := self._poll(worker):
                        busy.remove(worker)
                        yield worker.call, outcome
        finally:
            for worker in busy:
                worker.kill()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _take(self) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).process.poll() is None:
                return worker
            worker.connection.close()
        return _Worker.start()

    def _send(self, worker: _Worker, index: int, call: Call) -> None:
        fn, arguments = call
        try:
            if fn not in self._functions:
                self._functions[fn] = user_code.dumps(fn)
            packed = user_code.dumps(arguments)
        except Exception as error:
            raise UserError(f"A reward's inputs cannot be sent to a worker: {error}") from error
        function = None if id(fn) in worker.knows else self._functions[fn]
        worker.knows.add(id(fn))
        worker.call, worker.loaded = index, False
        worker.deadline = time.monotonic() + _LOADING_SECONDS
        with contextlib.suppress(ConnectionError):  # `_poll` will find it dead
            worker.connection.send((id(fn), function, packed, self._timeout))

    def _poll(self, worker: _Worker) -> Outcome | None:
        """The worker's outcome, if it has one. It is then idle again, or gone."""
        try:
            if worker.connection.poll():
                if (outcome := worker.connection.recv()) is None:
                    worker.loaded, worker.deadline = True, time.monotonic() + self._timeout
                elif worker.loaded:
                    self._idle.append(worker)
                else:
                    worker.kill()
                return outcome
        except (EOFError, ConnectionError):
            worker.kill()
            return Outcome(math.nan, "error", f"its process died ({worker.process.returncode})")
        if time.monotonic() < worker.deadline:
            return None
        worker.kill()
        return Outcome(math.nan, "timeout", f"it ran past reward_timeout ({self._timeout:g} s)")
