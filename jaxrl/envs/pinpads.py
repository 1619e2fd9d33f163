"""The pinpad of arXiv 2512.20605: visit coloured cells in an order that nothing shows."""

import functools
import itertools
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import drawing
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Natural, Range

_FAR = 2**20


class _State(NamedTuple):
    """Cells are numbered row by row. `things` has the colours' and then the walls'."""

    things: jax.Array
    agent: jax.Array
    order: jax.Array
    visited: jax.Array


def pinpad(
    *,
    size: Annotated[int, Range(at_least=3, at_most=12)] = 7,
    subgoals: Count = 4,
    colours_each: Count = 2,
    walls: Natural = 4,
    orders: Sequence[Sequence[Natural]] | None = None,
    relative: bool = False,
    random_ties: bool = True,
    layouts: Count = 2**17,
    max_steps: Count = 100,
) -> Environment:
    """Pays 1 for entering the colours of some subgoals in order. Any other colour ends it.

    Each episode has one of `layouts` random rooms, and one of `orders`: by default, any three
    subgoals of which each is 2 or 3 past the last. The agent sees a `[row, column]` plane for each
    colour, each wall and itself. The expert takes a shortest way, and labels each step with
    its subgoal. Without `random_ties` it takes the first of equally good moves.

    `relative` is much quicker to learn from. It shows `[thing, axis, offset]` flags instead: how
    many rows and columns from the agent each colour and wall lies, and the room's corner.
    """
    colours, cells = subgoals * colours_each, size * size
    table, shown = _orders(orders, subgoals), colours + walls + 1
    if colours + walls > cells // 3:
        raise UserError(f"A pinpad of size {size} has room for {cells // 3} colours and walls.")
    near, rooms = _neighbours(size), _rooms(size, colours, walls, layouts)

    def distances(goal: jax.Array, things: jax.Array) -> jax.Array:
        """`[cell]`: the steps to `goal`, over bare floor."""
        floor = jnp.ones(cells, bool).at[things].set(False)

        def spread(both: Any) -> Any:
            return both[1], jnp.minimum(both[1], jnp.where(floor, both[1][near].min(1) + 1, _FAR))

        start = jnp.full(cells, _FAR).at[goal].set(0)
        return jax.lax.while_loop(lambda b: (b[0] != b[1]).any(), spread, (start + 1, start))[1]

    def observe(state: _State) -> jax.Array:
        if relative:
            places = jnp.stack(divmod(jnp.append(state.things, 0), size), axis=1)
            offsets = places - jnp.stack(divmod(state.agent, size))
            return offsets[..., None] == jnp.arange(1 - size, size)
        planes = jnp.arange(cells)[:, None] == jnp.append(state.things, state.agent)
        return planes.reshape(size, size, -1)

    def wanted(state: _State, table: jax.Array) -> jax.Array:
        """The next colour, or a negative number after the last."""
        subgoal, within = divmod(state.visited, colours_each)
        return table[state.order, subgoal] * colours_each + within

    def reset(key: jax.Array, table: jax.Array) -> tuple[_State, jax.Array]:
        room, order = jax.random.randint(key, (2,), 0, jnp.array([layouts, len(table)]))
        placed = jnp.asarray(rooms)[room].astype(int)
        state = _State(placed[1:], placed[0], order, jnp.zeros((), int))
        return state, observe(state)

    def step(key: jax.Array, state: _State, action: jax.Array, table: jax.Array) -> Step:
        ahead = jnp.asarray(near)[state.agent, action]
        agent = jnp.where((state.things[colours:] == ahead).any(), state.agent, ahead)
        entered = (state.things[:colours] == agent) & (agent != state.agent)
        right = entered[wanted(state, table)]
        state = state._replace(agent=agent, visited=state.visited + right)
        done = wanted(state, table) < 0
        return Step(state, observe(state), done, done | (entered.any() & ~right))

    def expert(key: jax.Array, state: _State, table: jax.Array) -> tuple[jax.Array, jax.Array]:
        colour, ahead = wanted(state, table), jnp.asarray(near)[state.agent]
        left = distances(state.things[colour], state.things)[ahead]
        whim = random_ties * jax.random.uniform(key, (4,)) / 2
        left = jnp.where(ahead == state.agent, _FAR, left) + whim
        return left.argmin(), colour // colours_each

    def render(state: _State, table: Any) -> np.ndarray:
        places = np.stack(divmod(np.append(state.things, state.agent), size), axis=1)
        return drawing.pads(size, places[:colours], places[colours:-1], places[-1])

    return Environment(
        observation_space=Box(
            0, 1, (shown, 2, 2 * size - 1) if relative else (size, size, shown), dtype=bool
        ),
        action_space=Discrete(4),
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=jnp.asarray(table),
        render=render,
        expert=expert,
    )


def _orders(given: Sequence[Sequence[int]] | None, subgoals: int) -> np.ndarray:
    """`[order, place]`, each ended by -1."""
    if given is None:
        leaps = itertools.product(range(subgoals), (2, 3), (2, 3))
        given = [np.cumsum(own) % subgoals for own in leaps]
    if not given or not all(len(order) and max(order) < subgoals for order in given):
        raise UserError(f"A pinpad's orders are lists of subgoals below {subgoals}, not {given}.")
    longest = max(map(len, given))
    return np.array([[*order, *[-1] * (longest + 1 - len(order))] for order in given])


@functools.cache
def _rooms(size: int, colours: int, walls: int, count: int) -> np.ndarray:
    """`[count, 1 + colours + walls]` cells, the agent's first. It can reach all but the walls."""
    rng, near, rows = np.random.default_rng(0), _neighbours(size), np.arange(2**14)[:, None]
    rooms = np.zeros((0, 1 + colours + walls), np.int16)
    while len(rooms) < count:
        placed = rng.random((len(rows), size * size)).argsort()[:, : rooms.shape[1]]
        floor = np.ones((len(rows), size * size), bool)
        reached = ~floor
        floor[rows, placed[:, 1:]], reached[rows, placed[:, :1]] = False, True
        while ((beside := reached[:, near].max(axis=2)) & floor & ~reached).any():
            reached |= beside & floor
        fair = (reached == floor).all(axis=1) & beside[rows, placed[:, 1 : 1 + colours]].all(axis=1)
        rooms = np.concatenate([rooms, placed[fair].astype(np.int16)])
    return rooms[:count]


def _neighbours(size: int) -> np.ndarray:
    """`[cell, 4]`: up, right, down and left. At an edge a cell is its own neighbour."""
    grid = np.pad(np.arange(size * size).reshape(size, size), 1, "edge")
    sides = grid[:-2, 1:-1], grid[1:-1, 2:], grid[2:, 1:-1], grid[1:-1, :-2]
    return np.stack(sides, axis=-1).reshape(-1, 4)
