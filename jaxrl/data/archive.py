"""A whole dataset as columns, which are mapped from disk and so may outgrow memory."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import tempfile
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxrl.data import episodes
from jaxrl.data.episodes import Episode
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.run import files
from jaxrl.run.cache import cache_folder


class Columns(NamedTuple):
    """`[transition, ...]` NumPy or JAX arrays, but for `observation`, which `row` indexes."""

    observation: Any
    row: Any
    action: Any
    reward: Any
    terminated: Any
    truncated: Any
    first: Any
    to_go: dict[str, Any]

    def read(self, start: Any, length: int) -> Sequences:
        """Sequences from `[..., batch]` starts. The first episode follows the last."""
        ahead = np.arange(length, dtype=np.int32)
        at = (start[..., None] + ahead) % len(self.reward)
        seen, reached = (self.observation[self.row[at] + offset] for offset in (0, 1))
        outcome = self.reward[at], self.terminated[at], self.truncated[at]
        steps = Transition(seen, self.action[at], *outcome, reached, self.first[at])
        to_go = {name: column[start] for name, column in self.to_go.items()}
        weight, written = np.ones(start.shape, np.float32), np.ones(at.shape, bool)
        return Sequences.of(steps, written, weight, start)._replace(**to_go)


@dataclasses.dataclass(frozen=True)
class Archive:
    """`lengths` and `weights` have an entry for each episode."""

    columns: Columns
    lengths: np.ndarray
    weights: np.ndarray
    digest: str
    metrics: dict[str, float]

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """A transition for each number in [0, 1), with a chance in proportion to its weight."""
        mass, starts = self._totals
        episode = np.searchsorted(mass, place := uniform * mass[-1], side="right") - 1
        within = ((place - mass[episode]) / self.weights[episode]).astype(int)
        return (starts[episode] + np.minimum(within, self.lengths[episode] - 1)).astype(np.int32)

    @functools.cached_property
    def _totals(self) -> list[np.ndarray]:
        return [np.r_[0, np.cumsum(own)] for own in (self.lengths * self.weights, self.lengths)]


def build(given: Iterable[Episode], spaces: Spaces, discount: float | None) -> Archive:
    """With a `discount`, it holds returns to go."""
    sizes: list[tuple[int, float, float]] = []
    notes: Any = collections.defaultdict(float)
    digest, rows = hashlib.sha256(), 0
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    with files.reaching(folder, "unpack config.dataset in"), contextlib.ExitStack() as stack:
        spools: Any = collections.defaultdict(
            lambda: stack.enter_context(tempfile.TemporaryFile(dir=folder))
        )
        for number, raw in enumerate(given):
            one = _trainable(raw, spaces, f"config.dataset, episode {number}")
            columns = _columns(one, spaces, rows, discount)
            for index, array in enumerate(jax.tree.leaves(columns)):
                spools[index].write(data := array.tobytes())
                digest.update(data)
            digest.update(np.float32(one.weight).tobytes())
            sizes.append((len(one), one.weight, one.reward.sum(dtype=float)))
            for name, value in one.notes.items():
                notes[name] += value * len(one)
            if (rows := rows + len(one) + 1) >= 2**31 - 2**16:
                raise UserError("config.dataset must have fewer than 2^31 steps.")
        if not any(weight for _, weight, _ in sizes):
            raise UserError("config.dataset has no episode, or none with any weight.")
        like, form = jax.tree.flatten(columns)
        mapped = jax.tree.unflatten(form, map(_mapped, spools.values(), like))
    lengths, weights, returns = map(np.array, zip(*sizes, strict=True))
    drawn, even = (mass / mass.sum() for mass in (lengths * weights, lengths))
    metrics = {name: total / lengths.sum() for name, total in notes.items()} | {
        "episodes": len(lengths),
        "transitions": lengths.sum(),
        "return": returns.mean(),
        "reweighted": abs(drawn - even).sum() / 2,
    }
    logged = {f"data/{name}": np.asarray(value).item() for name, value in metrics.items()}
    return Archive(mapped, lengths, weights, digest.hexdigest()[:16], logged)


def blank(spaces: Spaces, discount: float | None) -> Columns:
    """Columns of the right types, from no data."""
    seen, action = spaces.observation, spaces.action
    one = Episode(
        observation=np.zeros((2, *seen.shape), seen.dtype),
        action=np.zeros((1, *getattr(action, "shape", ())), np.int32),
        reward=np.zeros(1),
    )
    return _columns(one, spaces, 0, discount)


def _trainable(episode: Any, spaces: Spaces, where: str) -> Episode:
    one = episodes.fitted(episodes.checked(episode, where), spaces, where)
    if one.action is None:
        raise UserError(f"{where} has no action. papers/ssorl shows how to infer them.")
    return one


def _columns(one: Episode, spaces: Spaces, row: int, discount: float | None) -> Columns:
    index = np.arange(len(one), dtype=np.int32)
    last, to_go = index == index[-1], {}
    if discount is not None:
        backwards = np.stack([one.reward[::-1], np.ones(len(one))])
        backwards[:, 0] /= 1 if one.terminated else 1 - discount  # as replay does
        sums = scipy.signal.lfilter([1], [1, -discount], backwards)[:, ::-1].astype(np.float32)
        to_go = {"return_to_go": sums[0], "steps_to_go": sums[1]}
    action, reward = spaces.action.to_agent(one.action), one.reward.astype(np.float32)
    ends = last & one.terminated, last & one.truncated
    return Columns(one.observation, row + index, action, reward, *ends, index == 0, to_go)


def _mapped(spool: IO[bytes], like: np.ndarray) -> np.ndarray:
    spool.flush()
    return np.asarray(np.memmap(spool, like.dtype, "r")).reshape(-1, *like.shape[1:])
