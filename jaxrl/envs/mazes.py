"""Navigation with one reward, of 1, on reaching the goal."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxrl.envs import drawing
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Natural, Range

_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
_U_MAZE = ("G..", "##.", "S..")


class Level(NamedTuple):
    """`walls` `[row, column]` with a solid border; `start` and `goal` as (row, column)."""

    walls: Any
    start: Any
    goal: Any


def gridworld(
    *,
    size: Annotated[int, Range(at_least=2)] = 5,
    wall_density: Annotated[float, Range(at_least=0, at_most=0.6)] = 0.2,
    levels: Count = 1000,
    first_level: Natural = 0,
    layout: Sequence[str] | None = None,
    max_steps: Count = 50,
) -> Environment:
    """Move up, right, down or left, seeing `[row, column, 3]` planes of walls, goal and agent.

    Each episode draws one of `levels` solvable layouts, numbered from `first_level`; a level's
    number alone decides its walls, start and goal. Or `layout` gives the one level, as rows of `#`
    (wall), `.` (floor), `S` and `G`.
    """
    numbers = range(first_level, first_level + levels)
    made = [_parse(layout)] if layout else [_generate(n, size, wall_density) for n in numbers]

    def observe(state: tuple[jax.Array, jax.Array], p: Level) -> jax.Array:
        (level, cell), nowhere = state, jnp.zeros(p.walls.shape[1:], bool)
        marks = [nowhere.at[*place].set(True) for place in (p.goal[level], cell)]
        return jnp.stack([p.walls[level], *marks], axis=-1)

    def begin(key: jax.Array, level: jax.Array, p: Level) -> tuple[Any, jax.Array]:
        return (level, p.start[level]), observe((level, p.start[level]), p)

    def step(key: jax.Array, state: Any, action: jax.Array, p: Level) -> Step:
        level, cell = state
        ahead = cell + jnp.asarray(_MOVES)[action]
        cell = jnp.where(p.walls[level, *ahead], cell, ahead)
        arrived = (cell == p.goal[level]).all()
        return Step((level, cell), observe((level, cell), p), arrived, arrived)

    def render(state: Any, p: Level) -> np.ndarray:
        return drawing.maze(np.asarray(p.walls[state[0]]), state[1], p.goal[state[0]])

    return Environment(
        observation_space=Box(0, 1, (*made[0].walls.shape, 3), dtype=bool),
        action_space=Discrete(4),
        reset=lambda key, p: begin(key, jax.random.randint(key, (), 0, len(p.walls)), p),
        step=step,
        max_steps=max_steps,
        params=Level(*(jnp.asarray(np.stack(field)) for field in zip(*made, strict=True))),
        render=render,
        tasks=Discrete(len(made)),
        begin=begin,
    )


class _Maze(NamedTuple):
    level: Level
    speed: float


def point_maze(
    *,
    layout: Sequence[str] = _U_MAZE,
    speed: Annotated[float, Range(above=0, at_most=1)] = 0.3,
    max_steps: Count = 200,
) -> Environment:
    """Steer a point by its velocity, of up to `speed` cells a step, to the goal's cell.

    It sees its row and column, scaled to lie within -1 and 1. `layout` is as in `gridworld`.
    """

    def observe(point: jax.Array, level: Level) -> jax.Array:
        return 2 * point / (np.array(level.walls.shape) - 1) - 1

    def reset(key: jax.Array, p: _Maze) -> tuple[jax.Array, jax.Array]:
        point = p.level.start + jax.random.uniform(key, (2,), minval=-0.25, maxval=0.25)
        return point, observe(point, p.level)

    def step(key: jax.Array, point: jax.Array, action: jax.Array, p: _Maze) -> Step:
        level, speed = p
        for axis in range(2):  # one at a time, so that it slides along walls and cuts no corner
            ahead = point.at[axis].add(speed * action[axis])
            point = jnp.where(level.walls[*_cell(ahead)], point, ahead)
        arrived = (_cell(point) == level.goal).all()
        return Step(point, observe(point, level), arrived, arrived)

    return Environment(
        observation_space=Box(-1, 1, (2,)),
        action_space=Box(-1, 1, (2,)),
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=_Maze(jax.tree.map(jnp.asarray, _parse(layout)), speed),
        render=lambda point, p: drawing.maze(np.asarray(p.level.walls), point, p.level.goal),
    )


def next_cells(layout: Sequence[str]) -> np.ndarray:
    """`[row, column, 2]`, border included: each cell's neighbour on a shortest way to G."""
    level = _parse(layout)
    onward, reached = np.moveaxis(np.indices(level.walls.shape), 0, -1), [tuple(level.goal)]
    for cell in reached:
        for near in map(tuple, cell + _MOVES):
            if not level.walls[near] and near not in reached:
                onward[near] = cell
                reached.append(near)
    return onward


def _cell(point: jax.Array) -> jax.Array:
    return jnp.floor(point + 0.5).astype(int)


def _generate(number: int, size: int, wall_density: float) -> Level:
    rng = np.random.default_rng(number)
    while True:
        walls = np.pad(rng.random((size, size)) < wall_density, 1, constant_values=True)
        rooms = scipy.ndimage.label(~walls)[0]
        largest = np.bincount(rooms[~walls], minlength=2).argmax()
        if len(cells := np.argwhere((rooms == largest) & ~walls)) >= 2:
            return Level(walls, *rng.choice(cells, 2, replace=False))


def _parse(layout: Sequence[str]) -> Level:
    text = "".join(layout)
    if (
        len(set(map(len, layout))) != 1
        or set(text) - set("#.SG")
        or any(text.count(c) != 1 for c in "SG")
    ):
        raise UserError(
            f"A layout is rows of equal length, of # and . with one S and one G, not {layout!r}."
        )
    grid = np.pad([list(row) for row in layout], 1, constant_values="#")
    level = Level(grid == "#", np.argwhere(grid == "S")[0], np.argwhere(grid == "G")[0])
    rooms = scipy.ndimage.label(~level.walls)[0]
    if rooms[*level.start] != rooms[*level.goal]:
        raise UserError(f"In the layout {layout!r}, walls cut S off from G.")
    return level
