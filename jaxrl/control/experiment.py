"""What every control run's training shares: its state, its seeds and its compiled loop."""

import abc
import dataclasses
import functools
import hashlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.control import starting
from jaxrl.control.feeding import Feed
from jaxrl.control.repetition import Totals, repeat
from jaxrl.control.setting import FEWER, Arrays, Setting, learned
from jaxrl.data.transitions import Transition
from jaxrl.errors import UserError
from jaxrl.run import descent, memory
from jaxrl.run.checkpoints import by_name
from jaxrl.run.experiment import Metrics, Program, State
from jaxrl.run.parts import Count

logger = logging.getLogger(__name__)

_HOPELESS_UPDATES = 10  # in a row, none of them finite


class Turn(NamedTuple):
    """One stride: the one of this `number`, which begins at `step`.

    `stored(index)` gives the dataset's sample for each of its updates.
    """

    lane: jax.Array
    step: jax.Array
    number: jax.Array
    stored: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ControlExperiment(Setting):
    start: starting.StartPart | None = None
    log_every: Count = 10_000

    free_to_change: ClassVar[tuple[str, ...]] = ("log_every", "mesh", "stream", "export_episodes")

    @abc.abstractmethod
    def _stride(self, arrays: Arrays, turn: Turn) -> tuple[Arrays, Totals]:
        """Makes `stride` steps, and moves `arrays["key"]` on."""

    @abc.abstractmethod
    def _blank_rollout(self) -> Transition: ...

    def _more_arrays(self, key: jax.Array, lane: jax.Array) -> Arrays:
        return {}

    def _first_values(self) -> dict[str, np.ndarray]:
        """By name, arrays that every seed starts with in place of its own."""
        return starting.fitting(self._start, learned(self._shapes)) if self.start else {}

    def _tally(self, seeds: Sequence[Any], totals: Totals) -> tuple[list[Any], Metrics]:
        """Each seed's records after some strides, and metrics from them."""
        return list(seeds), {}

    @functools.cached_property
    def _feed(self) -> Feed | None:
        return None

    def init(self, key: jax.Array) -> State:
        # On a CPU, batched QR decompositions (in orthogonal initialisers) can deadlock each other.
        start = jax.jit(
            self._lanes.map(self._init, vectorise=False), out_shardings=self._lanes.sharding
        )
        given = {
            k: self._lanes.place([v[None]] * self.seeds) for k, v in self._first_values().items()
        }
        arrays = jax.block_until_ready(start(self._keys(key)))
        arrays = jax.tree.unflatten(jax.tree.structure(arrays), (by_name(arrays) | given).values())
        streams = np.asarray(jax.random.key_data(key.reshape(-1))).tolist()
        seeds = self._tally([{"stream": stream} for stream in streams], {})[0]
        return State(arrays, {"step": 0, "seeds": seeds})

    def abstract_arrays(self) -> Arrays:
        return self._abstract(1)

    def abstract_model(self) -> Arrays:
        return learned(self.abstract_arrays())

    def fingerprint(self, *, weights_only: bool = False) -> dict[str, str]:
        found = {}
        if self._feed and not weights_only:
            found["dataset"] = self._feed.archive.digest
        if self.start and not weights_only:
            data = b"".join(array.tobytes() for _, array in sorted(self._start.items()))
            found["start"] = hashlib.sha256(data).hexdigest()[:16]
        return found

    def check(self, steps: int) -> None:
        mesh, arrays = self._lanes.sharding.mesh, self.abstract_arrays()
        each = self._lanes.width // mesh.shape["seed"]
        fewer = "lower config.replay.capacity or config.seeds"
        memory.require(each * memory.bytes_of(arrays.get("replay")), "Replay", fewer, mesh)
        memory.require(each * memory.bytes_of(arrays), "The run's state", self.to_fit, mesh)
        if self._lanes.width >= 2 * self.seeds:
            logger.warning("Most devices only repeat a seed. Raise config.seeds to use them.")

    def step(self, state: State) -> tuple[State, Metrics]:
        return self.advance(state, self.stride)

    def advance(self, state: State, steps: int) -> tuple[State, Metrics]:
        start, step = time.perf_counter(), state.records["step"]
        arrays, totals = self._run(state, step // self.stride, steps // self.stride)
        totals, skips = self._lanes.read((totals, descent.skips(learned(arrays))))
        seeds, tallies = self._tally(state.records["seeds"], totals)
        with np.errstate(invalid="ignore"):  # a metric that nothing went into is NaN
            metrics = {f"train/{k}": total / count for k, (total, count) in totals.items()}
        self._refuse_divergence(totals, skips, step)
        if skips:
            metrics["train/skipped_updates"] = np.sum(skips, axis=0)[:, 0]
        metrics |= tallies | (self._feed.archive.metrics if self._feed else {})
        metrics["time/steps_per_second"] = steps * self.seeds / (time.perf_counter() - start)
        return State(arrays, {"step": step + steps, "seeds": seeds}), metrics

    def split(self, state: State) -> Iterator[State]:
        for index, records in enumerate(state.records["seeds"]):
            yield State(self._lanes.pick(state.arrays, index), state.records | {"seeds": [records]})

    def trim(self, seed: int, state: State) -> State:
        def hollow(x: Any) -> Any:
            return (
                np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, np.ndarray) else x
            )

        needed = seed in self._lanes.local_seeds
        return state if needed else state._replace(arrays=jax.tree.map(hollow, state.arrays))

    def join(self, states: Sequence[State]) -> State:
        arrays = self._lanes.place([state.arrays for state in states])
        seeds = [state.records["seeds"][0] for state in states]
        return State(arrays, states[0].records | {"seeds": seeds})

    def programs(self) -> dict[str, Program]:
        where = self._lanes.sharding
        arrays = jax.tree.map(lambda x: x.update(sharding=where), self._abstract(self._lanes.width))
        model, block = learned(arrays), self._feed.abstract_block() if self._feed else None
        held = {
            "agent": model,
            "environments": arrays.get("episodes"),
            "replay": [arrays.get("replay"), arrays.get("imagined"), block],
        }

        def program(fn: Any, *arguments: Any, idle: Any, remedy: str) -> Program:
            return Program(fn, arguments, where.mesh, held, idle, remedy)

        inputs = arrays, block, None, np.zeros(2, np.uint32), np.uint32(1)
        programs = {"advance": program(self._advance, *inputs, idle=(), remedy=self.to_fit)}
        if self.eval_episodes:
            own, spare = (model, arrays["key"]), [*held.values()][1:]
            programs["evaluate"] = program(
                self._evaluate, own, np.float32(0), idle=spare, remedy=FEWER
            )
        return programs

    def _abstract(self, lanes: int) -> Arrays:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((lanes, *x.shape), x.dtype), self._shapes
        )

    @functools.cached_property
    def _shapes(self) -> Arrays:
        return jax.eval_shape(self._init, jax.random.key(0), 0)

    def _init(self, key: jax.Array, lane: jax.Array) -> Arrays:
        key, agent_key, other_key = jax.random.split(key, 3)
        return self._more_arrays(other_key, lane) | {
            "key": key,
            "agent": self._agent.init(agent_key),
            "normalisers": self._normalisers.init(self._blank_rollout()),
        }

    def _blank(self, *shape: int) -> Transition:
        space, flag = self._spaces.observation, jnp.zeros(shape, bool)
        seen = jnp.zeros((*shape, *space.shape), space.dtype)
        action = self._spaces.action.sample(jax.random.key(0), flag.size)
        action = action.reshape(*shape, *action.shape[1:])
        return Transition(seen, action, jnp.zeros(shape), flag, flag, seen, flag)

    def _run(self, state: State, first: int, count: int) -> tuple[Arrays, Totals]:
        feed, streams = self._feed, [own["stream"] for own in state.records["seeds"]]
        blocks = feed.blocks(streams, first, count) if feed else [(count, None)]
        arrays, totals = state.arrays, None
        for strides, block in blocks:
            jax.block_until_ready(totals)  # so the host is one block ahead, and no more
            done, first = np.array(divmod(first, 2**32), np.uint32), first + strides
            inputs = arrays, block, feed.resident if feed else None, done, np.uint32(strides)
            arrays, more = self._guard(self._advance, *inputs, wait=not feed)
            totals = more if totals is None else _add(totals, more)
        assert totals is not None
        with memory.explained(self.to_fit):
            return jax.block_until_ready((arrays, totals))

    @functools.cached_property
    def _advance(self) -> Any:
        def advance(own: Any, lane: jax.Array, resident: Any, done: jax.Array, count: Any) -> Any:
            def one(arrays: Arrays, index: jax.Array) -> tuple[Arrays, Totals]:
                def stored(update: Any) -> Any:
                    assert self._feed
                    return self._feed.read(
                        resident, jax.tree.map(lambda x: x[index, update], own[1])
                    )

                low = done[1] + index  # strides are counted in two words, which cannot overflow
                high = done[0] + (low < index)
                step = (high * 2.0**32 + low) * float(self.stride)
                return self._stride(arrays, Turn(lane, step, low, stored))

            return repeat(count, one, own[0])

        return jax.jit(
            lambda arrays, block, *shared: self._lanes.map(advance)((arrays, block), *shared),
            # A host environment may fail, and then the last whole state is saved.
            donate_argnums=() if self._lanes.on_host else 0,
            out_shardings=self._lanes.sharding,
            compiler_options={"xla_cpu_prefer_vector_width": 512},  # where a CPU has them
        )

    def _refuse_divergence(self, totals: Totals, skips: list[np.ndarray], step: int) -> None:
        """The other seeds go on if one can make no finite update, but a run with none stops."""
        faults = {name: ~np.isfinite(total) for name, (total, _) in totals.items()}
        stuck = [own[:, 1] >= _HOPELESS_UPDATES for own in skips] or list(faults.values())
        lanes = set(np.flatnonzero(np.any(stuck, axis=0)).tolist())
        names = ", ".join(f"train/{name}" for name, fault in faults.items() if fault.any())
        cause = f"{names or 'a gradient'} is no longer finite"
        if len(lanes) == self.seeds:
            raise UserError(f"Training diverged after step {step}: {cause}.")
        for lane in sorted(lanes - self._diverged):
            logger.warning("Seed %d of %d has diverged: %s.", lane + 1, self.seeds, cause)
        self._diverged.update(lanes)

    def _window(self) -> int:
        if self._agent.window is None:
            raise UserError(f"{self.agent.name} is on-policy. Start from its own config.")
        return self._agent.window

    def _feed_of(self, dataset: Any, updates: int, batch: int, stream: bool | None) -> Feed:
        needs = self._window(), self._agent.return_discount
        return Feed(dataset, self._spaces, self._lanes, updates, batch, *needs, stream)

    @functools.cached_property
    def _start(self) -> Mapping[str, np.ndarray]:
        assert self.start
        return self.start()

    @functools.cached_property
    def _guard(self) -> memory.Guard:
        return memory.Guard("A step", self.to_fit, self._lanes.sharding.mesh)

    @functools.cached_property
    def _diverged(self) -> set[int]:
        return set()


@jax.jit
def _add(first: Totals, second: Totals) -> Totals:
    return jax.tree.map(jnp.add, first, second)
