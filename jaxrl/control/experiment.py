"""What on-policy and off-policy training share: collection, seeds, evaluation and export."""

import abc
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.control import agents, normalisers, video
from jaxrl.control.agent import Agent, Rollout
from jaxrl.control.collection import Act, Collector
from jaxrl.control.policy import Policy
from jaxrl.control.repetition import Totals, repeat
from jaxrl.data.transitions import Transition
from jaxrl.envs import catalogue
from jaxrl.envs.environment import Environment
from jaxrl.envs.host import HostEnvironment, HostVector
from jaxrl.envs.spaces import Spaces
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run import descent, memory, meshes
from jaxrl.run.experiment import Experiment, Metrics, Program, State
from jaxrl.run.lanes import Lanes
from jaxrl.run.parts import Count, Natural, Part, Slot, unique_names

logger = logging.getLogger(__name__)

AgentPart = Annotated[Part, Slot(agents.__name__, inputs=("spaces",))]
NormaliserPart = Annotated[Part, Slot(normalisers.__name__)]
Arrays = dict[str, Any]
_MODEL = ("agent", "normalisers")  # all that is read after training
_FEWER = "lower config.eval_episodes"
_HOPELESS_UPDATES = 10  # in a row, none of them finite


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ControlExperiment(Experiment):
    """Its fields are config options; docs/control.md explains each.

    Its arrays lead with a lane for each seed. Methods that take `Arrays` see one seed's.
    """

    env: catalogue.EnvPart
    agent: AgentPart
    normalise: Sequence[NormaliserPart] = ()
    seeds: Count = 1
    mesh: meshes.MeshPart = meshes.mesh
    num_envs: Count = 1
    rollout_length: Count = 1
    log_every: Count = 10_000
    eval_episodes: Natural = 32
    eval_greedy: bool = True

    progress: ClassVar[Mapping[str, str]] = {
        "return": "train/return",
        "steps/s": "time/steps_per_second",
    }
    free_to_change: ClassVar[tuple[str, ...]] = ("log_every", "mesh")
    to_fit: ClassVar[str] = "lower config.num_envs, config.rollout_length or config.seeds"

    @abc.abstractmethod
    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, step: jax.Array, number: jax.Array
    ) -> tuple[Arrays, Totals]:
        """Takes in the rollout of this `number`, which began at `step`."""

    def _more_arrays(self, rollout: Transition) -> Arrays:
        return {}

    @property
    def _batch(self) -> int:
        """What the devices of `mesh.data` share."""
        return self.num_envs

    @property
    def stride(self) -> int:
        return self.num_envs * self.rollout_length

    def init(self, key: jax.Array) -> State:
        # On a CPU, batched QR decompositions (in orthogonal initialisers) can deadlock each other.
        start = jax.jit(
            self._lanes.map(self._init, vectorise=False), out_shardings=self._lanes.sharding
        )
        arrays = jax.block_until_ready(start(self._keys(key)))
        return State(arrays, self._records(0, [0] * self.seeds))

    def abstract_arrays(self) -> Arrays:
        return self._abstract(1)

    def abstract_model(self) -> Arrays:
        return _model(self.abstract_arrays())

    def check(self, steps: int) -> None:
        mesh = self._lanes.sharding.mesh
        each = self._lanes.width // mesh.shape["seed"]
        # By arithmetic first: the shapes of an absurd rollout cannot even be traced.
        frame = 2 * math.prod(self._spaces.observation.shape) + 8
        memory.require(
            each * self.stride * frame / self._lanes.data, "A rollout", self.to_fit, mesh
        )
        arrays = self.abstract_arrays()
        fewer = "lower config.replay.capacity or config.seeds"
        memory.require(each * memory.bytes_of(arrays.get("replay")), "Replay", fewer, mesh)
        memory.require(each * memory.bytes_of(arrays), "The run's state", self.to_fit, mesh)
        if self._lanes.width >= 2 * self.seeds:
            logger.warning("Most devices only repeat a seed. Raise config.seeds to use them.")

    def step(self, state: State) -> tuple[State, Metrics]:
        return self.advance(state, self.stride)

    def advance(self, state: State, steps: int) -> tuple[State, Metrics]:
        start, step, arrays = time.perf_counter(), state.records["step"], state.arrays
        if isinstance(vector := self._collector.vector, HostVector):
            saved, episodes = [own["host"] for own in state.records["seeds"]], arrays["episodes"]
            episodes = episodes._replace(position=vector.catch_up(saved, episodes.position))
            arrays = arrays | {"episodes": episodes}
        done = np.array(divmod(step // self.stride, 2**32), np.uint32)
        count = np.uint32(steps // self.stride)
        arrays, totals = self._guards["advance"](self._advance, arrays, done, count)
        totals, skips = self._lanes.read((totals, descent.skips(arrays["agent"])))
        ended = zip(state.records["seeds"], totals["return"][1], strict=True)
        counts = [own["episodes"] + int(more) for own, more in ended]
        with np.errstate(invalid="ignore"):  # a metric that nothing went into is NaN
            metrics = {f"train/{k}": total / count for k, (total, count) in totals.items()}
        self._refuse_divergence(totals, skips, step)
        if skips:
            metrics["train/skipped_updates"] = np.sum(skips, axis=0)[:, 0]
        metrics["train/episodes"] = np.array(counts)
        metrics["time/steps_per_second"] = steps * self.seeds / (time.perf_counter() - start)
        return State(arrays, self._records(step + steps, counts)), metrics

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self.eval_episodes:
            return {}
        inputs = _model(state.arrays), self._keys(key)
        step = np.float32(state.records["step"])
        results = self._lanes.read(self._guards["evaluate"](self._evaluate, inputs, step))
        if isinstance(vector := self._examiner.vector, HostVector):
            vector.raise_any_failure()
        return {f"eval/{k}": v for k, v in results.items()} | {"eval/episodes": self.eval_episodes}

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

    def policy(self, state: State) -> Policy:
        model = jax.tree.map(lambda x: np.asarray(x)[0], _model(state.arrays))
        act = self._act(model, np.float32(state.records["step"]), explore=False)
        return Policy(act, self._agent.memory, self._spaces)

    def export(self, state: State, folder: Path) -> None:
        self.policy(state).export(folder)

    def film(self, state: State, key: jax.Array, path: Path) -> None:
        video.save(self._env, self.policy(state), key, path)

    def programs(self) -> dict[str, Program]:
        where = self._lanes.sharding
        arrays = jax.tree.map(lambda x: x.update(sharding=where), self._abstract(self._lanes.width))
        model = _model(arrays)
        held = {
            "agent": model,
            "environments": arrays["episodes"],
            "replay": arrays.get("replay"),
        }

        def program(fn: Any, *arguments: Any, idle: Any, remedy: str) -> Program:
            return Program(fn, arguments, where.mesh, held, idle, remedy)

        counters, spare = (np.zeros(2, np.uint32), np.uint32(1)), [*held.values()][1:]
        programs = {
            "advance": program(self._advance, arrays, *counters, idle=(), remedy=self.to_fit)
        }
        if self.eval_episodes:
            inputs = (model, arrays["key"]), np.float32(0)
            programs["evaluate"] = program(self._evaluate, *inputs, idle=spare, remedy=_FEWER)
        return programs

    def close(self) -> None:
        for vector in self._host_vectors:
            vector.close()

    def _abstract(self, lanes: int) -> Arrays:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((lanes, *x.shape), x.dtype), self._shapes
        )

    @functools.cached_property
    def _shapes(self) -> Arrays:
        return jax.eval_shape(self._init, jax.random.key(0), 0)

    def _init(self, key: jax.Array, lane: jax.Array) -> Arrays:
        key, agent_key, env_key = jax.random.split(key, 3)
        blank = self._blank_rollout()
        return self._more_arrays(blank) | {
            "key": key,
            "agent": self._agent.init(agent_key),
            "episodes": self._collector.start(env_key, lane),
            "normalisers": self._normalisers.init(blank),
        }

    @functools.cached_property
    def _advance(self) -> Any:
        def advance(arrays: Arrays, lane: jax.Array, done: jax.Array, count: jax.Array) -> Any:
            def one(arrays: Arrays, index: jax.Array) -> tuple[Arrays, Totals]:
                low = done[1] + index  # rollouts are counted in two words, which cannot overflow
                high = done[0] + (low < index)
                step = (high * 2.0**32 + low) * float(self.stride)
                key, acting, learning = jax.random.split(arrays["key"], 3)
                episodes, rollout, scores = self._collector.rollout(
                    arrays["episodes"],
                    self._explore(arrays, step),
                    acting,
                    lane,
                    self.rollout_length,
                )
                arrays, totals = self._learn(arrays, rollout, learning, step, low)
                return arrays | {"key": key, "episodes": episodes}, totals | scores

            return repeat(count, one, arrays)

        return jax.jit(
            self._lanes.map(advance),
            # A host environment may fail, and then the last whole state is saved.
            donate_argnums=() if self._lanes.on_host else 0,
            out_shardings=self._lanes.sharding,
            compiler_options={"xla_cpu_prefer_vector_width": 512},  # where a CPU has them
        )

    @functools.cached_property
    def _evaluate(self) -> Any:
        def evaluate(own: tuple[Arrays, jax.Array], lane: jax.Array, step: jax.Array) -> Any:
            act = self._act(own[0], step, explore=not self.eval_greedy)
            return self._examiner.evaluate(act, own[1], lane)

        return jax.jit(self._lanes.map(evaluate))

    def _explore(self, arrays: Arrays, step: jax.Array) -> Act:
        return self._act(arrays, step, explore=True)

    def _act(self, arrays: Arrays, step: Any, *, explore: bool) -> Act:
        def act(memory: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
            seen = self._normalisers.observation(arrays["normalisers"], observation)
            return self._agent.act(arrays["agent"], memory, seen, key if explore else None, step)

        return act

    def _keys(self, key: jax.Array) -> jax.Array:
        return self._lanes.place([own[None] for own in key.reshape(-1)])

    def _blank_rollout(self) -> Transition:
        shape, space = (self.rollout_length, self.num_envs), self._spaces.observation
        seen, flag = jnp.zeros((*shape, *space.shape), space.dtype), jnp.zeros(shape, bool)
        action = self._spaces.action.sample(jax.random.key(0), self.stride)
        action = action.reshape(*shape, *action.shape[1:])
        return Transition(seen, action, jnp.zeros(shape), flag, flag, seen, flag)

    def _records(self, step: int, episodes: list[int]) -> dict[str, Any]:
        vector = self._collector.vector
        hosts = vector.snapshot() if isinstance(vector, HostVector) else [None] * self.seeds
        seeds = [{"episodes": n, "host": host} for n, host in zip(episodes, hosts, strict=True)]
        return {"step": step, "seeds": seeds}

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

    def _collector_of(self, count: int) -> Collector:
        if isinstance(env := self._env, HostEnvironment):
            self._host_vectors.append(host := HostVector(env, count))
            return Collector(host, env.action_space, self._agent.memory)
        return Collector(DeviceVector(env, count), env.action_space, self._agent.memory)

    @functools.cached_property
    def _collector(self) -> Collector:
        return self._collector_of(self.num_envs)

    @functools.cached_property
    def _examiner(self) -> Collector:
        return self._collector_of(self.eval_episodes)

    @functools.cached_property
    def _guards(self) -> dict[str, memory.Guard]:
        mesh = self._lanes.sharding.mesh
        return {
            "advance": memory.Guard("A step", self.to_fit, mesh),
            "evaluate": memory.Guard("An evaluation", _FEWER, mesh),
        }

    @functools.cached_property
    def _host_vectors(self) -> list[HostVector]:
        return []

    @functools.cached_property
    def _diverged(self) -> set[int]:
        return set()

    @functools.cached_property
    def _env(self) -> Environment | HostEnvironment:
        with jax.core.eval_context():  # it may first be asked for during a trace
            return catalogue.build(self.env)

    @property
    def _spaces(self) -> Spaces:
        return Spaces(self._env.observation_space, self._env.action_space)

    @functools.cached_property
    def _agent(self) -> Agent:
        with jax.core.eval_context():
            agent = self.agent(self._spaces)
        if not isinstance(agent, Agent):
            raise UserError(f"config.agent: {self.agent.name} must return a jaxrl.control.Agent.")
        return agent

    @functools.cached_property
    def _normalisers(self) -> normalisers.Normalisers:
        names = unique_names([one.name for one in self.normalise])
        return normalisers.Normalisers(
            {n: one() for n, one in zip(names, self.normalise, strict=True)}
        )

    @functools.cached_property
    def _lanes(self) -> Lanes:
        on_host, wish = isinstance(self._env, HostEnvironment), self.mesh()

        def fault(shape: meshes.Shape) -> str | None:
            if shape.size > shape.data:
                return "control splits only its data"
            if on_host and shape.data > 1:
                return "an environment on the host trains on one device"
            if self._batch % shape.data:
                return f"data={shape.data} does not divide the batch of {self._batch}"
            return None

        if on_host and meshes.span_hosts(self.devices):
            raise UserError(
                "config.env steps on the host, so it trains in one process. "
                "Launch it on one host, with --seeds for a job for each seed."
            )
        whole = meshes.Shape(*(length or 1 for length in wish))
        if not meshes.span_hosts(self.devices):
            data = meshes.choose(whole, self.devices, fault, key="mesh", spare="data").data
            return Lanes(self.seeds, self.devices, data, on_host)
        # Every device takes part, so those that no seed needs share the batches.
        count = len(self.devices)
        shared = math.gcd(count, self._batch)
        data = wish.data or max(
            n for n in range(1, max(count // self.seeds, 1) + 1) if shared % n == 0
        )
        reason = f"there are {count} devices" if count % data else fault(whole._replace(data=data))
        if reason:
            raise UserError(f"config.mesh ({wish}) does not fit: {reason}.")
        return Lanes(self.seeds, self.devices, data)


def _model(arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name in _MODEL}
