"""Snapshot Reinforcement Learning, arXiv 2403.00673: early episodes begin where a teacher was."""

import dataclasses
import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.cluster import vq

from jaxrl.control import demonstrations, frozen
from jaxrl.envs import wrappers
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Spaces
from jaxrl.envs.vector import DeviceVector, strong
from jaxrl.errors import UserError
from jaxrl.ops import returns
from jaxrl.run.parts import Count, Fraction, Function, Natural, Part, slot_of

__all__ = ["from_snapshots"]


def _taught(spaces: Spaces, seen: jax.Array, key: jax.Array, *, teacher: Function) -> jax.Array:
    (found := teacher()).spaces.require(spaces, "its teacher's", "The env of from_snapshots")
    if jax.tree.leaves(found.agent.memory(1)):
        raise UserError("The teacher of from_snapshots must be an agent with no memory.")
    return found.act(found.agent.memory(len(seen)), seen, key)[1]


def _after_stage(export: str, stage: Any) -> Part:
    return Part(_taught, {"teacher": functools.partial(frozen.load, export=export, stage=stage)})


_SCRIPT: Any = slot_of(demonstrations.Script)
Teacher = Annotated[Function, dataclasses.replace(_SCRIPT, after_stage=_after_stage)]


def from_snapshots(
    *,
    env: wrappers.Inner,
    teacher: Teacher,
    until: Natural = 100_000,
    episodes: Count = 10,
    every: Count = 10,
    clusters: Count = 6,
    length: Count = 100,
    discount: Fraction = 0.99,
) -> Environment:
    """For the first `until` steps, episodes begin at a snapshot and are cut after `length` steps.

    The `teacher`, a script or a stage, leaves one at each `every` steps of its `episodes`. They are
    clustered by its return from there, and each cluster is as likely. Evaluation uses none.
    """
    inner = wrappers.opened(env, "from_snapshots")
    kept, values = _play(inner, teacher, episodes, every, discount)
    chances = _by_cluster(values, clusters)

    def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        (state, seen), early = inner.reset(key, params[0]), params[1]
        index = jax.random.choice(jax.random.fold_in(key, 2**31), len(chances), p=chances)
        usual = strong(state), jnp.asarray(seen, inner.observation_space.dtype)
        state, seen = optax.tree.where(early, jax.tree.map(lambda x: x[index], kept), usual)
        return (state, (jnp.where(early, length, inner.max_steps), jnp.asarray(early))), seen

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        moved, (left, early) = inner.step(key, state[0], action, params[0]), state[1]
        cut = moved.truncated | (left <= 1)
        return moved._replace(state=(moved.state, (left - 1, early)), truncated=cut)

    def schedule(params: Any, step: jax.Array) -> Any:
        return inner.schedule(params[0], step) if inner.schedule else params[0], step < float(until)

    def examined(params: Any) -> Any:
        return inner.examined(params[0]) if inner.examined else params[0], np.False_

    own = {"reset": reset, "step": step, "schedule": schedule, "examined": examined}
    return wrappers.with_own_params(inner, np.False_, logs=_logged, **own)


def _logged(own: Any) -> dict[str, jax.Array]:
    return {"from_snapshot": own[1]}


def _play(env: Environment, teacher: Function, count: int, every: int, discount: float) -> Any:
    """Snapshots, each a state with its observation, and the teacher's return from each."""
    vector, lane = DeviceVector(env, count), jnp.zeros((), int)
    spaces = Spaces(env.observation_space, env.action_space)

    def one(position: Any, keys: jax.Array) -> Any:
        action = env.action_space.from_agent(teacher(spaces, position.observation, keys[0]))
        onward, result = vector.step(keys[1], lane, position, action)
        return onward, ((position.state[0], position.observation), result.reward, onward.first)

    keys = jax.random.split(jax.random.key(0), (env.max_steps + 1, 2))
    seen, reward, last = jax.lax.scan(one, vector.reset(keys[0, 0], lane), keys[1:])[1]
    values = returns.reward_to_go(reward.T, discount * ~last.T).T
    kept = np.asarray(last.cumsum(axis=0) == last) & (np.arange(len(last)) % every == 0)[:, None]
    return jax.tree.map(lambda x: x[kept], seen), np.asarray(values, float)[kept]


def _by_cluster(values: np.ndarray, clusters: int) -> jax.Array:
    """Each snapshot's chance."""
    starts = np.unique(np.quantile(values, (np.arange(clusters) + 0.5) / clusters))
    cluster = vq.vq(values[:, None], vq.kmeans(values[:, None], starts[:, None])[0])[0]
    return jnp.asarray(1 / np.bincount(cluster)[cluster] / len(set(cluster)))
