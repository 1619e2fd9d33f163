"""The processes of one run, one for each host. All run the same Python, in step.

Plain data passes between them through JAX's coordination service, and arrays over the devices'
links. With one process, nothing here imports JAX.
"""

import functools
import hashlib
import itertools
import os
import pickle
import sys
import traceback
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxrl.errors import PassingError, UserError, is_passing
from jaxrl.run import user_code

T = TypeVar("T")
U = TypeVar("U")

COORDINATOR, PROCESSES, PROCESS = "JAXRL_COORDINATOR", "JAXRL_PROCESSES", "JAXRL_PROCESS"
HEARTBEAT_SECONDS = 30
PASSING = os.EX_TEMPFAIL  # 75; launchers restart on it, unlike on the 2 of a mistake
_STARTING_SECONDS = 1800  # the hosts of a slice are provisioned and pull images at their own pace
_FOR_EVER = 2**31 - 1  # milliseconds; a dead peer is the heartbeat's business
_rounds = itertools.count()


def join() -> None:
    """Connects to the other processes, if the environment names them. JAX must not be running."""
    if not (address := os.environ.pop(COORDINATOR, None)):
        return
    import jax

    place: dict[str, Any] = {}
    if address != "auto":
        try:
            count, index = int(os.environ[PROCESSES]), int(os.environ[PROCESS])
        except (KeyError, ValueError):
            raise UserError(f"With {COORDINATOR}, set {PROCESSES} and {PROCESS} too.") from None
        if count == 1:
            return
        place = {"coordinator_address": address, "num_processes": count, "process_id": index}
        place["cluster_detection_method"] = "deactivate"
    if address.startswith("127."):
        place["coordinator_bind_address"] = address
        _keep_collectives_on(address.partition(":")[0])
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from us
    jax.distributed.initialize(
        initialization_timeout=_STARTING_SECONDS,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        **place,
    )


def count() -> int:
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def index() -> int:
    return sys.modules["jax"].process_index() if count() > 1 else 0


def leads() -> bool:
    """Whether this is the one process that writes the run folder's own files."""
    return index() == 0


def client() -> Any:
    from jax._src.distributed import global_state

    return global_state.client


def gather(value: T) -> list[T]:
    """Every process's value, in order."""
    if count() == 1:
        return [value]
    store, number = client(), next(_rounds)

    def wait(name: Any) -> Any:
        return pickle.loads(store.blocking_key_value_get_bytes(f"jaxrl/{number}/{name}", _FOR_EVER))

    if not leads():
        store.key_value_set_bytes(f"jaxrl/{number}/{index()}", pickle.dumps(value))
        return wait("all")
    values = [value, *map(wait, range(1, count()))]
    store.key_value_delete(f"jaxrl/{number - 1}/")  # all have read it, or they would not be here
    store.key_value_set_bytes(f"jaxrl/{number}/all", pickle.dumps(values))
    return values


def each(fn: Callable[[], T]) -> list[T]:
    """Every process's `fn()`. If any raises, all do."""
    if count() == 1:
        return [fn()]
    try:
        result = fn()
    except Exception as error:
        gather((None, verdict(error)))
        raise
    outcomes = gather((result, None))
    for place, (_, failure) in enumerate(outcomes):
        if failure:
            kind = {2: UserError, PASSING: PassingError}.get(failure[0], RuntimeError)
            raise kind(f"Host {place}: {failure[1]}")
    return [result for result, _ in outcomes]


def lead(fn: Callable[..., T], *arguments: Any) -> T:
    """Only the leader calls `fn`. All get its result, or an error."""
    results: list[Any] = each(lambda: fn(*arguments) if leads() else None)
    return results[0]


def share(fn: Callable[[Sequence[T]], list[U]], items: Sequence[T]) -> list[U]:
    """`fn(items)`, with each process doing its own stretch, as its devices do of a batch."""
    start, end = (len(items) * place // count() for place in (index(), index() + 1))
    return [result for results in each(lambda: fn(items[start:end])) for result in results]


def agree(what: str, *values: Any) -> None:
    """Refuses to go on if arrays or plain data differ between hosts, which nothing else would."""
    if count() == 1:
        return
    digests = gather([_digest(value) for value in values])
    if odd := next((place for place, own in enumerate(digests) if own != digests[0]), 0):
        raise UserError(
            f"Hosts 0 and {odd} disagree on {what}. All need the same files, and tasks and parts "
            "must draw only from their `seed` or `context.key()`."
        )


def fetch(tree: Any) -> Any:
    """Arrays as NumPy, whole on every host."""
    import jax

    def whole(array: Any) -> Any:
        if not isinstance(array, jax.Array) or array.is_fully_addressable:
            return array
        return _copying_to(array.sharding.update(spec=jax.P()))(array)  # type: ignore[attr-defined]

    # One at a time, so that the devices never hold more than one of them whole.
    return jax.tree.map(lambda array: np.asarray(whole(array)), tree)


def verdict(error: BaseException) -> tuple[int, str]:
    """The exit status that an exception calls for, and what to say."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", 2), str(error) or "Interrupted."
    if isinstance(error, UserError):
        return PASSING if isinstance(error, PassingError) else 2, str(error)
    if is_passing(error) or (count() > 1 and type(error).__name__ == "JaxRuntimeError"):
        return PASSING, f"{type(error).__name__}: {error}"  # such as a peer that has died
    if isinstance(error, OSError):
        return 2, str(error)
    if (places := user_code.blame(error)) is not None:
        return 2, places
    return 1, "".join(traceback.format_exception(error)).rstrip()


@functools.cache
def _copying_to(sharding: Any) -> Any:
    import jax

    return jax.jit(lambda array: array, out_shardings=sharding)


def _digest(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    return hashlib.sha256(repr(value).encode(errors="replace")).digest()


def _keep_collectives_on(address: str) -> None:
    """JAX has no option for this, and would listen on whatever the machine's name resolves to."""
    from jax._src import xla_bridge
    from jax._src.lib import _jax

    def make() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client(), address))

    xla_bridge.register_backend_factory("cpu", make, priority=0, fail_quietly=False)
