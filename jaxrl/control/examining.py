"""A policy's fresh episodes: to score it, to test its model, and to store."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxrl.control.collection import Act, Collector
from jaxrl.data.episodes import Episode
from jaxrl.data.transitions import Transition
from jaxrl.envs.vector import DeviceVector

_CHUNK = 64  # steps


def scores(collector: Collector, act: Act, key: jax.Array, lane: jax.Array) -> dict[str, jax.Array]:
    """An environment with `variants` is scored in each, and by their mean."""
    vector = collector.vector
    if not (isinstance(vector, DeviceVector) and vector.env.variants):
        return collector.evaluate(act, key, lane)
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *vector.env.variants.values())
    each = jax.lax.map(lambda params: collector.under(params).evaluate(act, key, lane), stacked)
    return {name: values.mean() for name, values in each.items()} | {
        f"{variant}/{name}": values[index]
        for index, variant in enumerate(vector.env.variants)
        for name, values in each.items()
    }


@dataclasses.dataclass(frozen=True)
class Recorder:
    """`act(model)` gives the policy. The weights are an argument, or XLA would fold them in."""

    collector: Collector
    act: Callable[[Any], Act]
    check: Callable[[], None] = lambda: None

    def episodes(self, model: Any, key: jax.Array, count: int) -> Iterator[Episode]:
        """Each copy gives an equal share: taking the first to end would favour short ones."""
        copies, lane = self.collector.vector.count, jnp.zeros((), int)
        owed = [len(share) for share in np.array_split(np.arange(count), copies)]
        waiting: list[list[Transition]] = [[] for _ in range(copies)]

        @jax.jit
        def more(model: Any, running: Any, key: jax.Array) -> Any:
            key, own = jax.random.split(key)
            running, (steps, *_), _ = self.collector.rollout(
                running, self.act(model), own, lane, _CHUNK
            )
            return (
                running,
                key,
                steps._replace(action=self.collector.actions.from_agent(steps.action)),
            )

        key, first = jax.random.split(key)
        running = jax.jit(self.collector.start)(first, lane)
        with tqdm(total=count, desc="episodes", disable=None, leave=False) as bar:
            while any(owed):
                running, key, chunk = more(model, running, key)
                chunk = jax.device_get(chunk)
                self.check()
                for copy in range(copies):
                    for piece in _pieces(chunk, copy):
                        waiting[copy].append(piece)
                        if piece.last[-1]:
                            if owed[copy]:
                                owed[copy] -= 1
                                bar.update()
                                yield _episode(waiting[copy])
                            waiting[copy] = []


def _pieces(chunk: Transition, copy: int) -> Iterator[Transition]:
    """One copy's steps, cut where episodes begin."""
    starts = 1 + np.flatnonzero(chunk.first[1:, copy])
    return map(Transition, *(np.split(field[:, copy], starts) for field in chunk))


def _episode(pieces: list[Transition]) -> Episode:
    steps = jax.tree.map(lambda *each: np.concatenate(each), *pieces)
    return Episode(
        observation=np.concatenate([steps.observation, steps.next_observation[-1:]]),
        action=steps.action,
        reward=steps.reward,
        terminated=steps.terminated[-1],
        truncated=steps.truncated[-1],
    )
