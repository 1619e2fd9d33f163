"""Routes across one fixed map: the testbed's task. Prompts are four tokens, so it is quick."""

import functools
import itertools
import math
import random
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Fraction, Natural, Range
from jaxrl.tasks.problems import Generated, Problem, Task
from jaxrl.tasks.rewards import cannot_hang

_OPENINGS = 0.55  # the share of walls that go, once every cell can be reached


class Map(NamedTuple):
    """Cells are numbered along rows. `distance` is in hops, and `straight` ignores the walls."""

    names: list[str]
    exits: list[list[int]]
    distance: np.ndarray  # [cell, cell]
    straight: np.ndarray  # [cell, cell]


@functools.cache
def map_of(rows: int, columns: int) -> Map:
    """The same for every seed. Only `random()` is drawn, whose stream Python keeps stable."""
    rng, cells = random.Random(0), rows * columns
    walls = [(cell, cell + 1) for cell in range(cells) if (cell + 1) % columns]
    walls += [(cell, cell + columns) for cell in range(cells - columns)]
    region, joined = np.arange(cells), np.zeros((cells, cells), bool)
    for a, b in sorted(walls, key=lambda _: rng.random()):
        if region[a] != region[b] or rng.random() < _OPENINGS:
            region[region == region[a]] = region[b]
            joined[a, b] = joined[b, a] = True
    place = np.stack(np.divmod(np.arange(cells), columns), axis=1)
    return Map(
        [f"{chr(ord('a') + row)}{column + 1}" for row, column in place],
        [np.flatnonzero(row).tolist() for row in joined],
        csgraph.shortest_path(joined, unweighted=True).astype(int),
        np.abs(place[:, None] - place).sum(axis=-1),
    )


def words(rows: int = 8, columns: int = 40) -> list[str]:
    """Every word that `routes` uses."""
    return ["to", "from", *map_of(rows, columns).names]


def routes(
    *,
    min_distance: Count = 8,
    max_distance: Count = 16,
    min_detour: Natural = 0,
    stretch: Annotated[float, Range(at_least=1)] = 1.25,
    max_hops: Count = 95,
    wander: Fraction | None = None,
    goals: Count = 32,
    rows: Annotated[int, Range(at_least=2, at_most=26)] = 8,
    columns: Annotated[int, Range(at_least=2, at_most=100)] = 40,
    held_out: Fraction = 0.15,
) -> Task:
    """Write a walk from one cell of a grid with walls to another. The map is never shown.

    A prompt reads `to c9 from b6`, and `b7 c7 c8 c9` may answer it. Any walk is right that takes at
    most `stretch` times the fewest hops, and at most `max_hops`. The column `solution` holds a
    shortest one, which is also the demonstration unless `wander` is set.

    Args:
      min_distance: the fewest hops from start to goal.
      max_distance: the most.
      min_detour: how many hops the walls must add to the straight way.
      wander: demonstrations come from a walker who knows no map. It takes a random exit with this
        probability, and otherwise one that points at the goal, even into a dead end.
      goals: how many of the cells are ever a goal.
    """
    land = map_of(rows, columns)
    fitting = (land.distance >= min_distance) & (land.distance <= min(max_distance, max_hops))
    rng = random.Random(1)
    fitting[:, sorted(range(rows * columns), key=lambda _: rng.random())[goals:]] = False
    pairs = np.argwhere(fitting & (land.distance - land.straight >= min_detour))
    if not len(pairs):
        raise UserError(
            f"No start and goal here are {min_distance} to {min(max_distance, max_hops)} hops "
            f"apart with a detour of {min_detour}. The farthest are {land.distance.max()}."
        )

    def walk(start: int, goal: int, rng: random.Random, guide: np.ndarray, noise: float) -> str:
        cells, far = [start], guide[goal].tolist()
        while cells[-1] != goal and len(cells) <= max_hops:
            exits = land.exits[cells[-1]]
            if guide is land.straight:  # the walker turns back only at a dead end
                exits = [cell for cell in exits if cells[-2:-1] != [cell]] or exits
            if rng.random() >= noise:
                nearest = min(far[cell] for cell in exits)
                exits = [cell for cell in exits if far[cell] == nearest]
            cells.append(exits[int(rng.random() * len(exits))])
        return " ".join(land.names[cell] for cell in cells[1:])

    def make(rng: random.Random) -> Problem:
        start, goal = pairs[int(rng.random() * len(pairs))].tolist()
        distance = int(land.distance[start, goal])
        solution = walk(start, goal, rng, land.distance, 0)
        limit = min(math.floor(stretch * distance), max_hops)
        return Problem(
            f"to {land.names[goal]} from {land.names[start]}",
            {"distance": distance, "solution": solution},
            verify=functools.partial(_reaches, rows, columns, start, goal, limit),
            demonstration=solution
            if wander is None
            else walk(start, goal, rng, land.straight, wander),
            source="routes",
        )

    return Generated(make, held_out)


@cannot_hang
def _reaches(rows: int, columns: int, start: int, goal: int, limit: int, completion: str) -> bool:
    names = map_of(rows, columns).names
    walk = [names[start], *completion.split()]
    if walk[-1] != names[goal] or len(walk) - 1 > limit:
        return False
    return _hops(rows, columns).issuperset(itertools.pairwise(walk))


@functools.cache
def _hops(rows: int, columns: int) -> frozenset[tuple[str, str]]:
    names, exits, *_ = map_of(rows, columns)
    return frozenset((names[a], names[b]) for a, onward in enumerate(exits) for b in onward)
