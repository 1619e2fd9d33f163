"""Path finding: a task that a tiny transformer can learn, with many right answers."""

import collections
import functools
import itertools
import random
import string
from typing import Annotated

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Fraction, Range
from jaxrl.tasks.problems import Generated, Problem, Task
from jaxrl.tasks.rewards import cannot_hang

Graph = dict[str, list[str]]
_MAX_GRAPHS = 10_000  # to draw in search of one problem


def words(nodes: int = 12) -> list[str]:
    """Every word that `paths` uses."""
    names = string.ascii_lowercase[:nodes]
    return ["to", "from", *names, *(f"{a}>{b}" for a, b in itertools.permutations(names, 2))]


def paths(
    *,
    nodes: Annotated[int, Range(at_least=2, at_most=26)] = 12,
    out_degree: Count = 2,
    min_distance: Count = 2,
    max_distance: Count = 4,
    max_hops: Count = 6,
    noise: Fraction = 0.0,
    held_out: Fraction = 0.1,
) -> Task:
    """Given a random graph's shuffled edges, write any walk of at most `max_hops` to a goal.

    A prompt reads `c>a b>d a>b ... to d from a`, and `b d` answers it. The distance from start to
    goal is the difficulty. At each hop, a demonstration takes a random edge with probability
    `noise`, and otherwise an edge of a shortest walk.
    """
    if out_degree >= nodes or not min_distance <= max_distance <= max_hops:
        raise UserError(
            "paths needs out_degree < nodes and min_distance <= max_distance <= max_hops."
        )
    names = list(string.ascii_lowercase[:nodes])
    others = {name: [other for other in names if other != name] for name in names}

    def make(rng: random.Random) -> Problem:
        wanted = rng.randint(min_distance, max_distance)
        for _ in range(_MAX_GRAPHS):
            graph = {name: rng.sample(others[name], out_degree) for name in names}
            goal = rng.choice(names)
            distance = _distances(graph, goal)
            if starts := [name for name in names if distance.get(name) == wanted]:
                break
        else:
            raise UserError(f"Graphs of this size hardly ever have a distance of {wanted}.")
        walk = [rng.choice(starts)]
        while walk[-1] != goal and len(walk) <= max_hops:
            choices = rng.sample(graph[walk[-1]], out_degree)
            best = min(choices, key=lambda name: distance.get(name, nodes))
            walk.append(choices[0] if rng.random() < noise else best)
        edges = [f"{a}>{b}" for a in names for b in graph[a]]
        rng.shuffle(edges)
        return Problem(
            f"{' '.join(edges)} to {goal} from {walk[0]}",
            {"distance": wanted},
            verify=functools.partial(_reaches, graph, walk[0], goal, max_hops),
            demonstration=" ".join(walk[1:]),
            source="paths",
        )

    return Generated(make, held_out)


@cannot_hang
def _reaches(graph: Graph, start: str, goal: str, max_hops: int, completion: str) -> bool:
    walk = [start, *completion.split()]
    follows_edges = all(b in graph.get(a, ()) for a, b in itertools.pairwise(walk))
    return follows_edges and walk[-1] == goal and len(walk) - 1 <= max_hops


def _distances(graph: Graph, goal: str) -> dict[str, int]:
    """Hops to the goal, for each node that can reach it."""
    distance, waiting = {goal: 0}, collections.deque([goal])
    while waiting:
        node = waiting.popleft()
        for earlier, successors in graph.items():
            if earlier not in distance and node in successors:
                distance[earlier] = distance[node] + 1
                waiting.append(earlier)
    return distance
