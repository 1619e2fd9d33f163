"""The slot `config.curriculum`: it proposes an environment's tasks, and hears how they went."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.control.agent import Rollout
from jaxrl.control.collection import Collector
from jaxrl.envs import wrappers
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.vector import DeviceVector
from jaxrl.errors import UserError
from jaxrl.run.parts import Part, Slot

CurriculumPart = Annotated[Part, Slot(inputs=("tasks",))]
_SPARE = 8  # proposals for each copy, from which the episodes of one rollout draw


class Results(NamedTuple):
    """`[step]`, for a rollout's steps in order of time.

    Where an episode has `ended`, `score` is its return and `error` the agent's mean absolute error
    of value, if the curriculum asks for that.
    """

    began: jax.Array
    ended: jax.Array
    score: jax.Array
    error: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum:
    """Pure functions, shaped like a language task's.

    Attributes:
      init: `(key) -> state`.
      propose: `(state, count, key) -> (state, tasks)`, before each rollout. Each episode that
        begins in it takes one of the `[count]` tasks at random.
      observe: `(state, tasks, results) -> state`, after it, with each step's task and `Results`.
      metrics: `(state) ->` numbers to log.
      needs_error: whether it reads `results.error`.
    """

    init: Callable[[jax.Array], Any]
    propose: Callable[[Any, int, jax.Array], tuple[Any, jax.Array]]
    observe: Callable[[Any, jax.Array, Results], Any]
    metrics: Callable[[Any], dict[str, jax.Array]] = lambda state: {}
    needs_error: bool = False


class Progress(NamedTuple):
    """`so_far` is `[3, copy]`: the return, summed error and length of each episode under way."""

    own: Any
    so_far: jax.Array


@dataclasses.dataclass(frozen=True)
class Teaching:
    """A curriculum at work on a collector."""

    curriculum: Curriculum
    collector: Collector

    @classmethod
    def of(cls, maker: Part, collector: Collector, env_name: str) -> "Teaching":
        vector = collector.vector
        if not (isinstance(vector, DeviceVector) and vector.env.tasks and vector.env.begin):
            raise UserError(
                f"The curriculum {maker.name} needs an environment with `tasks`, and {env_name} "
                "has none. gridworld has levels, and family makes tasks of any parameters."
            )
        if not isinstance(made := maker(vector.env.tasks), Curriculum):
            raise UserError(f"config.curriculum: {maker.name} must return a control.Curriculum.")
        vector = DeviceVector(_assigned(vector.env), vector.count)
        return cls(made, dataclasses.replace(collector, vector=vector, label=_task_of))

    def init(self, key: jax.Array) -> Progress:
        return Progress(self.curriculum.init(key), jnp.zeros((3, self.collector.vector.count)))

    def propose(self, progress: Progress, key: jax.Array, step: Any) -> tuple[Progress, Collector]:
        collector: Any = self.collector.at(step)
        own, tasks = self.curriculum.propose(progress.own, _SPARE * collector.vector.count, key)
        return progress._replace(own=own), collector.under((collector.vector.env.params[0], tasks))

    def observe(self, progress: Progress, rollout: Rollout, error: jax.Array) -> Progress:
        """`error` is `[time, copy]`."""

        def add(so_far: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
            so_far = jnp.where(now[0], 0, so_far) + now[1]
            return so_far, so_far

        steps = rollout.steps
        each = jnp.stack([steps.reward, error, jnp.ones_like(error)], axis=1)
        so_far, sums = jax.lax.scan(add, progress.so_far, (steps.first, each))
        results = Results(steps.first, steps.last, sums[:, 0], sums[:, 1] / sums[:, 2])
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (rollout.label, results))
        return Progress(self.curriculum.observe(progress.own, *flat), so_far)


def _assigned(env: Environment) -> Environment:
    """Its own params are the proposals, and its own state is the episode's task."""

    def reset(key: jax.Array, params: Any) -> tuple[Any, Any]:
        assert env.begin
        key, own = jax.random.split(key)
        task = params[1][jax.random.randint(own, (), 0, len(params[1]))]
        state, observation = env.begin(key, task, params[0])
        return (state, task), observation

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        moved = env.step(key, state[0], action, params[0])
        return moved._replace(state=(moved.state, state[1]))

    return wrappers.with_own_params(env, None, reset=reset, step=step)


def _task_of(state: Any) -> jax.Array:
    return state[0][1]
