"""A process of a sweep. It trains the runs that it is sent, one after another."""

import contextlib
import logging
import multiprocessing.connection as connections
import time
from typing import Any

import jax

import jaxrl
from jaxrl.errors import UserError
from jaxrl.run import files, hosts, progress, user_code
from jaxrl.run import folder as layout
from jaxrl.run.cache import cache_folder

_SECONDS_BETWEEN_REPORTS = 0.2


def serve(descriptor: int) -> None:
    """If the sweep is killed, the next report fails, which saves the run and ends the process."""
    connection, last = connections.Connection(descriptor), [0.0]

    def report(name: str, share: float) -> None:
        if name != "train":
            share = 0.0
        if time.monotonic() > last[0] + _SECONDS_BETWEEN_REPORTS:
            last[0] = time.monotonic()
            connection.send(("share", share))

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno > logging.INFO or record.msg.startswith("Training the stage"):
                with contextlib.suppress(ConnectionError):
                    connection.send(("log", record.getMessage()))

    progress.listeners.append(report)
    logging.getLogger("jaxrl").addHandler(Forward())
    logging.getLogger("jaxrl").setLevel(logging.INFO)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            packed = connection.recv_bytes()
            try:
                _train(user_code.loads(packed))
                connection.send(("end", ""))
            except (Exception, KeyboardInterrupt) as error:
                connection.send(("end", hosts.verdict(error)[1] or repr(error)))
            jax.clear_caches()  # each run's programs hold on to its experiment


def _train(order: Any) -> None:
    run = next(iter(jaxrl.train(order.config, order.folder).seeds.values()))
    if order.film:
        with contextlib.suppress(UserError):  # not every environment can be drawn
            run.evaluate(video=(film := cache_folder() / f"{time.time_ns()}.gif"))
            files.write_bytes(run.path / layout.EPISODE, film.read_bytes())
            film.unlink()
