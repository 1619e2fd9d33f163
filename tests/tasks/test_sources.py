import collections
import itertools
import re

import pytest

from jaxrl import tasks
from jaxrl.configs.language import tiny
from jaxrl.run.parts import Part
from jaxrl.tasks import maps
from jaxrl.tasks.problems import Listed, Problem


def expression(problem):
    return re.search(r"\d[\d +*-]*\d", problem.prompt)[0]


@pytest.mark.parametrize("options", [{}, {"digits": 2, "terms": 4, "operators": "+-*"}])
def test_arithmetic_has_the_right_answers(options):
    for problem in tasks.arithmetic(**options).propose(None, 200, 0)[1]:
        assert problem.columns["answer"] == str(eval(expression(problem)))


@pytest.mark.parametrize("seed", range(3))
def test_held_out_arithmetic_is_never_trained_on_even_commuted(seed):
    task = tasks.arithmetic()
    held = {expression(problem) for problem in task.held_out(1000)}
    trained = {expression(problem) for problem in task.propose(None, 3000, seed)[1]}
    assert len(held) > 20
    assert not trained & (held | {text[::-1] for text in held})


def test_each_epoch_has_every_problem_once_wherever_proposals_are_cut():
    task = Listed([Problem(str(n)) for n in range(6)], [])
    whole = [problem.prompt for problem in task.propose(None, 18, 0)[1]]
    assert [sorted(whole[n : n + 6]) for n in (0, 6, 12)] == [list("012345")] * 3
    assert whole[:6] != whole[6:12]
    for cut in (4, 6, 12):
        state, _ = task.propose(None, cut, 0)
        assert [problem.prompt for problem in task.propose(state, 18 - cut, 0)[1]] == whole[cut:]


def test_a_mixture_draws_by_weight_and_trains_on_nothing_that_a_member_holds_out():
    members = [Part(tasks.arithmetic, {"held_out": share}) for share in (0.1, 0.6)]
    task = tasks.mixture(members, weights=[3, 1])
    problems = task.propose(None, 800, 0)[1]
    counts = collections.Counter(problem.task for problem in problems)
    assert counts["arithmetic"] == pytest.approx(600, abs=50)
    assert {problem.task for problem in task.held_out(40)} == set(counts)
    assert not {p.prompt for p in task.held_out(1000)} & {p.prompt for p in problems}


def test_a_mixture_keeps_a_generators_held_out_problems_out_of_its_other_tasks():
    def rows():
        return [
            {"prompt": f"What is {a} + {b}? Answer briefly."} for a in range(10) for b in range(10)
        ]

    task = tasks.mixture([Part(tasks.arithmetic), Part(rows)])
    trained = {
        problem.prompt for problem in task.propose(None, 800, 0)[1] if problem.task == "rows"
    }
    assert len(trained) > 40
    assert not trained & {problem.prompt for problem in task.held_out(128)}


def test_prompts_that_differ_only_in_word_order_are_different_problems():
    problems = [Problem(" ".join(order)) for order in itertools.permutations("12345")]
    assert len(Listed.split(problems, 0.1, "").test) == 12
    assert len(Listed.split(problems, 1, "").test) == 120


@pytest.mark.parametrize("level", list(tiny.LEVELS))
def test_every_route_has_a_shortest_solution_and_only_real_walks_are_right(level):
    task, land = tasks.routes(**tiny.LEVELS[level]), maps.map_of(8, 40)
    assert len(task.held_out(96)) == 96
    for problem in task.propose(None, 50, 0)[1]:
        walk, start = problem.demonstration.split(), problem.prompt.split()[-1]
        assert problem.verify(" ".join(walk)) and len(walk) == problem.columns["distance"]
        assert tiny.LEVELS[level]["min_distance"] <= len(walk) and walk[0] in land.names
        dawdling = [walk[0], start] * len(walk) + walk
        for wrong in (walk[:-1], walk[1:], dawdling, [*walk, "to"], []):
            assert not problem.verify(" ".join(wrong))


def test_the_map_is_frozen():
    assert tasks.routes().held_out(1)[0].prompt == "to b33 from c40"
    assert maps.map_of(8, 40).distance.sum() == 1836272
