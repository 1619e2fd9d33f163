"""An agent in its environment: what a run can do with weights, however they were learned."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np

from jaxrl.control import agents, examining, imagination, normalisers, placing, starting, video
from jaxrl.control.agent import Agent
from jaxrl.control.collection import Act, Collector
from jaxrl.control.policy import Policy
from jaxrl.data import formats
from jaxrl.data.episodes import Episode
from jaxrl.data.transitions import Transition
from jaxrl.envs import catalogue
from jaxrl.envs.environment import Environment, scheduled
from jaxrl.envs.host import HostEnvironment, HostVector
from jaxrl.envs.spaces import Spaces
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run import hosts, memory, meshes
from jaxrl.run.experiment import Experiment, Metrics, State
from jaxrl.run.lanes import Lanes
from jaxrl.run.parts import Count, Natural, Part, Slot, unique_names

AgentPart = Annotated[Part, Slot(agents.__name__, inputs=("spaces",))]
NormaliserPart = Annotated[Part, Slot(normalisers.__name__)]
Arrays = dict[str, Any]
FEWER = "lower config.eval_episodes"
_LEARNED = ("agent", "normalisers", "model")  # all that is read after training
_RECORDING_COPIES = 32


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Setting(Experiment):
    """Its fields are config options; docs/control.md explains each.

    Its arrays lead with a lane for each seed. Methods that take `Arrays` see one seed's.
    """

    env: catalogue.EnvPart
    agent: AgentPart
    normalise: Sequence[NormaliserPart] = ()
    seeds: Count = 1
    mesh: meshes.MeshPart = meshes.mesh
    eval_env: catalogue.EnvPart | None = None
    eval_episodes: Natural = 32
    eval_greedy: bool = True
    export_episodes: Natural = 0

    @property
    def _batch(self) -> int:
        """What the devices of `mesh.data` share."""
        raise NotImplementedError

    def evaluate(self, state: State, key: jax.Array) -> Metrics:
        if not self.eval_episodes:
            return {}
        inputs, step = (learned(state.arrays), self._keys(key)), np.float32(state.records["step"])
        results = self._lanes.read(self._evaluation_guard(self._evaluate, inputs, step))
        self._raise_any_failure()
        metrics: Metrics = {"eval/episodes": self.eval_episodes}
        if shown := results.pop("shown", None):
            each = [{name: own[seed] for name, own in shown.items()} for seed in range(self.seeds)]
            metrics["imagined"] = np.array(each, object)
        return {f"eval/{name}": values for name, values in results.items()} | metrics

    def policy(self, state: State) -> Policy:
        act = self._act(_first_seed(state), np.float32(state.records["step"]), explore=False)
        return Policy(act, self._agent.memory, self._spaces)

    def weights(self, state: State) -> dict[str, np.ndarray]:
        return starting.named_weights(_first_seed(state))

    def export(self, state: State, folder: Path) -> None:
        self.policy(state).export(folder)
        starting.save(model := _first_seed(state), folder)
        if (world := self._world(model)) and (text := world[0].describe(world[1])):
            (folder / "model.txt").write_text(text, encoding="utf-8")
        if self.export_episodes:
            key = jax.random.key(state.records["seeds"][0]["stream"][-1])
            self.record(state, key, self.export_episodes, folder / formats.EXPORTED)

    def record(self, state: State, key: jax.Array, episodes: int, path: Path) -> None:
        if hosts.leads():
            formats.write_episodes(path, self._episodes(state, key, episodes))

    def film(self, state: State, key: jax.Array, path: Path) -> None:
        env = self._eval_env
        if isinstance(env, Environment):
            env = scheduled(env, np.float32(state.records["step"]), examining=True)
        video.save(env, self.policy(state), key, path)

    def close(self) -> None:
        for vector in self._host_vectors:
            vector.close()

    def _episodes(self, state: State, key: jax.Array, count: int) -> Iterator[Episode]:
        step = np.float32(state.records["step"])
        act = functools.partial(self._act, step=step, explore=not self.eval_greedy)
        collector = self._collector_of(self._eval_env, min(count, _RECORDING_COPIES))
        collector = collector.at(step, examining=True)
        recorder = examining.Recorder(collector, act, self._raise_any_failure)
        key = jax.random.fold_in(key, 2**32 - 1)  # or a learner would be scored on its own data
        return recorder.episodes(jax.device_put(_first_seed(state)), key, count)

    @functools.cached_property
    def _evaluate(self) -> Any:
        def evaluate(own: tuple[Arrays, jax.Array], lane: jax.Array, step: jax.Array) -> Any:
            (arrays, key), examiner = own, self._examiner.at(step, examining=True)
            act = self._act(arrays, step, explore=not self.eval_greedy)
            results = examining.scores(examiner, act, key, lane)
            if world := self._world(arrays):
                keys, length = jax.random.split(key, 3), imagination.CONTEXT + imagination.HORIZON
                steps = examiner.rollout(examiner.start(keys[0], lane), act, keys[1], lane, length)
                results |= imagination.forecast(
                    *world, self._for_model(arrays, steps[1].steps), keys[2]
                )
            return results

        return jax.jit(self._lanes.map(evaluate))

    def _world(self, arrays: Arrays) -> tuple[Any, Any] | None:
        """The run's world model and its params, if it has one."""
        return self._agent.model(arrays["agent"]) if self._agent.model else None

    def _for_model(self, arrays: Arrays, steps: Transition) -> Transition:
        return self._normalisers.transitions(arrays["normalisers"], steps)

    def _act(self, arrays: Arrays, step: Any, *, explore: bool) -> Act:
        def act(memory: Any, observation: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
            seen = self._normalisers.observation(arrays["normalisers"], observation)
            return self._agent.act(arrays["agent"], memory, seen, key if explore else None, step)

        return act

    def _keys(self, key: jax.Array) -> jax.Array:
        return self._lanes.place([own[None] for own in key.reshape(-1)])

    def _raise_any_failure(self) -> None:
        for vector in self._host_vectors:
            vector.raise_any_failure()

    def _collector_of(self, env: Environment | HostEnvironment, count: int) -> Collector:
        if isinstance(env, HostEnvironment):
            self._host_vectors.append(host := HostVector(env, count))
            return Collector(host, env.action_space, self._agent.memory)
        return Collector(DeviceVector(env, count), env.action_space, self._agent.memory)

    @functools.cached_property
    def _examiner(self) -> Collector:
        return self._collector_of(self._eval_env, self.eval_episodes)

    @functools.cached_property
    def _evaluation_guard(self) -> memory.Guard:
        return memory.Guard("An evaluation", FEWER, self._lanes.sharding.mesh)

    @functools.cached_property
    def _host_vectors(self) -> list[HostVector]:
        return []

    @functools.cached_property
    def _env(self) -> Environment | HostEnvironment:
        with jax.core.eval_context():  # it may first be asked for during a trace
            return catalogue.build(self.env)

    @functools.cached_property
    def _eval_env(self) -> Environment | HostEnvironment:
        if self.eval_env is None:
            return self._env
        with jax.core.eval_context():
            env = catalogue.build(self.eval_env)
        self._spaces.require(
            Spaces(env.observation_space, env.action_space), "config.env", "config.eval_env"
        )
        return env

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
        on_host = any(isinstance(env, HostEnvironment) for env in (self._env, self._eval_env))
        return placing.lanes(self.seeds, self.mesh(), self.devices, self._batch, on_host=on_host)


def learned(arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name in _LEARNED if name in arrays}


def _first_seed(state: State) -> Arrays:
    return jax.tree.map(lambda x: np.asarray(x)[0], learned(state.arrays))
