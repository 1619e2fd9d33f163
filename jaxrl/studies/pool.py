"""Trains many runs at once, each in a process with its own cores or its own GPU."""

import collections
import contextlib
import dataclasses
import glob
import json
import logging
import multiprocessing.connection as connections
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.run import interrupts, memory, user_code
from jaxrl.run.progress import Progress

logger = logging.getLogger(__name__)

_BYTES_A_WORKER = 4 * 2**30  # what a run of a small pretrained model takes
_START = (
    "import json, os, sys; cores, sys.path[:] = json.loads(sys.argv[1]); "
    "cores and os.sched_setaffinity(0, cores); "
    "from jaxrl.studies.worker import serve; serve(int(sys.argv[2]))"
)


class Order(NamedTuple):
    """A run to make. `film` also saves an episode of its policy."""

    name: str
    config: ConfigDict
    folder: Path
    film: bool
    devices: int


class Place(NamedTuple):
    cores: list[int]
    env: dict[str, str]


def places(workers: int | None, runs: int, devices: int = 1) -> list[Place]:
    """By default a worker for each GPU or core, as memory allows. A TPU's chips stay together."""
    if workers is not None and workers < 1:
        raise UserError(f"There must be at least 1 worker, not {workers}.")
    can_pin = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(os.cpu_count() or 1))
    on_cpu, gpus = os.environ.get("JAX_PLATFORMS") == "cpu", _gpus()
    if not on_cpu and (glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*")) and not gpus:
        if _holds_devices():
            raise UserError("This process holds the TPU. Sweep from one that has not used JAX.")
        return [Place([], {})]
    starts = range(0, 0 if on_cpu else len(gpus) - devices + 1, devices)
    gpus = [",".join(gpus[start : start + devices]) for start in starts]
    usual = len(gpus) or max(min(len(cores), memory.of_host() // _BYTES_A_WORKER), 1)
    count, found = max(min(workers or usual, runs), 1), []
    for index in range(count):
        env = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
        env |= (
            {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            if gpus and (count > len(gpus) or _holds_devices())
            else {}
        )
        found.append(Place(cores[index % len(cores) :: count] if can_pin else [], env))
    return found


def _jax_settings() -> dict[str, str]:
    """Those that change results, as this process has them."""
    values = sys.modules["jax"].config.values if "jax" in sys.modules else {}
    names = ("enable_x64", "default_matmul_precision", "default_prng_impl")
    found = {f"JAX_{name.upper()}": values.get(f"jax_{name}") for name in names}
    return {name: str(value) for name, value in found.items() if value is not None}


def _holds_devices() -> bool:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized())


def _gpus() -> list[str]:
    if not any(
        name.startswith(("jax_cuda", "jax-cuda"))
        for p in sys.path
        if os.path.isdir(p)
        for name in os.listdir(p)
    ):
        return []
    present = ",".join(map(str, range(len(glob.glob("/dev/nvidia[0-9]*")))))
    return [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", present).split(",") if gpu]


@dataclasses.dataclass(eq=False)
class _Worker:
    process: subprocess.Popen[bytes]
    connection: connections.Connection
    output: Any
    order: Order | None = None
    share: float = 0.0  # of its run that is done
    told: bool = False  # to stop

    @classmethod
    def start(cls, place: Place) -> "_Worker":
        ours, theirs = connections.Pipe()
        output = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the worker)
        with theirs:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-uc",
                    _START,
                    json.dumps([place.cores, sys.path]),
                    str(theirs.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=os.environ | _jax_settings() | place.env,
                start_new_session=True,  # Ctrl-C reaches it through us, once
            )
        return cls(process, ours, output)

    def last_words(self) -> str:
        self.output.seek(max(self.output.seek(0, os.SEEK_END) - 2000, 0))
        killed = " It may have run out of memory: try fewer --workers." * (
            self.process.wait() == -9
        )
        said = self.output.read().decode(errors="replace").strip()
        return f"Its process ended with status {self.process.wait()}.{killed}\n{said}".strip()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.connection.close()
        self.output.close()


class Pool:
    """Workers are kept between calls of `train`, which saves their imports, until it is closed."""

    def __init__(self, workers: int | None) -> None:
        self._wanted = workers
        self._workers: dict[str, _Worker] = {}
        self._said: set[str] = set()

    def train(self, orders: Sequence[Order], *, done: int = 0) -> dict[str, str]:
        """Returns why each run that failed did. `done` counts those that need no training."""
        devices = max((order.devices for order in orders), default=1)
        spots = {
            f"{index} {place}": place
            for index, place in enumerate(places(self._wanted, len(orders), devices))
        }
        waiting, total = collections.deque(orders), done + len(orders)
        failures: dict[str, str] = {}
        if not orders:
            return failures
        for name in set(self._workers) - set(spots):  # an idle one would keep its memory
            self._workers.pop(name).close()
        with (
            interrupts.deferred() as signals,
            contextlib.closing(Progress("sweep", done, total, {})) as progress,
        ):
            while (busy := self._busy()) or (waiting and not signals):
                for name, place in spots.items():
                    if waiting and not signals and self._workers.get(name) not in busy:
                        self._send(name, place, waiting.popleft())
                for worker in (w for w in self._busy() if signals and not w.told):
                    worker.told = True
                    worker.process.terminate()
                ready = connections.wait([worker.connection for worker in self._busy()], 0.2)
                for worker in self._busy():
                    has_news = worker.connection in ready or worker.process.poll() is not None
                    if has_news and (ending := self._hear(worker)):
                        done += not (ending[1] and signals)
                        if ending[1] and not signals:
                            failures[ending[0]] = ending[1]
                            logger.warning("\n%s failed: %s", *ending)
                states = [f"{w.order.name} {w.share:.0%}" for w in self._busy()[:3] if w.order]
                states += [f"{len(failures)} failed"] * bool(failures)
                progress.count(
                    done + sum(worker.share for worker in self._busy()), ", ".join(states)
                )
        if signals:
            message = f"Stopped with {done} of {total} runs done. The same command resumes."
            raise interrupts.Interrupted(message, signals[0])
        return failures

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if worker.order]

    def _send(self, name: str, place: Place, order: Order) -> None:
        try:
            packed = user_code.dumps(order._replace(folder=str(order.folder)))  # type: ignore[arg-type]
        except Exception as error:
            raise UserError(
                f"The config of {order.name} cannot be sent to a worker: {error}"
            ) from error
        if name in self._workers and self._workers[name].process.poll() is not None:
            self._workers.pop(name).close()
        worker = self._workers[name] = self._workers.get(name) or _Worker.start(place)
        worker.order, worker.share = order, 0.0
        with contextlib.suppress(ConnectionError):  # `_hear` will find it dead
            worker.connection.send_bytes(packed)

    def _hear(self, worker: _Worker) -> tuple[str, str] | None:
        """If its run has ended, the run's name, and why it failed or else nothing."""
        assert worker.order
        try:
            if not worker.connection.poll():  # it has died, and a child of its holds the pipe
                raise EOFError
            kind, content = worker.connection.recv()
        except (EOFError, ConnectionError):
            kind, content = "end", worker.last_words()
        if kind == "share":
            worker.share = content
        elif kind == "log" and content not in self._said:
            self._said.add(content)
            logger.warning("\n%s: %s", worker.order.name, content)
        elif kind == "end":
            name, worker.order = worker.order.name, None
            return name, content
        return None
