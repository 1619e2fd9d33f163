"""Real `jax.distributed` processes on this machine's loopback, to rehearse a pod."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from jaxrl.errors import UserError
from jaxrl.run import hosts
from jaxrl.xm_launch import secrets
from jaxrl.xm_launch.job import Job, Unit
from jaxrl.xm_launch.submission import Submission

_MOST_PROCESSES = 64
_PARTING_SECONDS = 10  # after one process has failed, for the others to say why and end


def parse(name: str) -> tuple[int, int]:
    """The processes, and the devices of each."""
    match = re.fullmatch(r"cpu-([1-9][0-9]?)x([1-9][0-9]?)", name.lower())
    if not match or int(match[1]) > _MOST_PROCESSES:
        raise UserError(
            f"On this machine, --on is cpu-PROCESSESxDEVICES, as in cpu-2x2, not {name!r}. "
            "TPU slices go through gke or tpu-vm."
        )
    return int(match[1]), int(match[2])


def prepare(job: Job, *, restarts: int = 0) -> Submission:
    """Runs follow one another, and one that fails does not stop the rest."""
    processes, devices = parse(job.on)
    job.require_fit(processes * devices)
    hidden = secrets.files_of(job.secrets)

    def run() -> int:
        base = os.environ | {name: file.read_text().strip() for name, file in hidden.items()}
        worst = 0
        with _stopping() as signals:
            for unit in job.units:
                for _ in range(restarts + 1):
                    each = [base | job.variables | own for own in environments(processes, devices)]
                    status = _supervise(unit, each, job.folder, signals)
                    if signals or status in (0, 2):
                        break
                if signals:
                    return status or 128 + signals[0]
                worst = worst or status
        return worst

    shown = [
        ["env", *(f"{k}={v}" for k, v in (job.variables | own).items()), *_command(unit)]
        for unit in job.units
        for own in environments(processes, devices, "PORT")
    ]
    summary = (
        f"{len(job.units)} run(s), each of {processes} process(es) with {devices} CPU device(s). "
        f"Ctrl-C saves and stops. The other processes' output goes to {job.folder}."
    )
    return Submission(summary=summary, folder=job.folder, commands=shown, run=run)


def environments(processes: int, devices: int, port: str | None = None) -> list[dict[str, str]]:
    """The variables that make each process one host of a pod, by default on a free port."""
    shared = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        hosts.COORDINATOR: f"127.0.0.1:{port or _free_port()}",
        hosts.PROCESSES: str(processes),
    }
    if any(name.lower().endswith("_proxy") for name in os.environ):
        shared["no_grpc_proxy"] = "127.0.0.1"
    return [shared | {hosts.PROCESS: str(index)} for index in range(processes)]


def _command(unit: Unit) -> list[str]:
    return [sys.executable, "-P", "-m", "jaxrl", "train", *unit.arguments]


def _supervise(unit: Unit, each: list[dict[str, str]], folder: Path, signals: list[int]) -> int:
    logs = {index: folder / f"{unit.name}.host{index}.log" for index in range(1, len(each))}
    with contextlib.ExitStack() as stack:
        running = []
        for index, env in enumerate(each):
            log = stack.enter_context(logs[index].open("wb")) if index else None
            process = subprocess.Popen(_command(unit), env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            running.append(process)
        first, deadline, told = None, float("inf"), False
        while None in (statuses := [p.poll() for p in running]) and time.monotonic() < deadline:
            if signals and not told:  # not as SIGINT, which a terminal has sent them already
                told = True
                for process in running:
                    process.terminate()
            if first is None and any(statuses):
                first = next(index for index, status in enumerate(statuses) if status)
                deadline = time.monotonic() + _PARTING_SECONDS
            time.sleep(0.05)
    if first is None:
        first = next((index for index, status in enumerate(statuses) if status), 0)
    status = running[first].returncode
    if status < 0:
        print(f"Host {first} was ended by {signal.Signals(-status).name}.", file=sys.stderr)
    elif first and status != running[0].returncode:
        print(f"Host {first}:", logs[first].read_text(errors="replace")[-4000:], file=sys.stderr)
    return 128 - status if status < 0 else status


@contextlib.contextmanager
def _stopping() -> Iterator[list[int]]:
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(n, lambda number, _: received.append(number)) for n in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
