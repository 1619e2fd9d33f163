import collections
import itertools
import math
import re

import pytest

from jaxrl import UserError, tasks
from jaxrl.run.parts import Part
from jaxrl.run.records import as_saved
from jaxrl.tasks import Problem, curricula
from jaxrl.tasks.mixtures import Mixture
from jaxrl.tasks.problems import Listed

RATES = {"never": 0, "often": 0.75, "always": 1}
TASK = Listed([Problem(name) for name in RATES], [])


def proposed_after_one_epoch(task):
    state, problems = task.propose(None, 3, 0)
    for problem in problems:
        rewards = [float(i < 4 * RATES[problem.prompt]) for i in range(4)]
        state = as_saved(task.observe(state, [problem] * 5, [*rewards, math.nan]), "state")
    state, problems = task.propose(state, 1000, 0)
    return collections.Counter(problem.prompt for problem in problems), task.metrics(state)


def test_a_mastered_problem_retires():
    counts, metrics = proposed_after_one_epoch(curricula.retiring(TASK))
    assert counts == {"never": 500, "often": 500}
    assert metrics["passed_over"] == pytest.approx(1 / 3, abs=0.01)


def test_problems_come_in_proportion_to_their_failures():
    counts, _ = proposed_after_one_epoch(curricula.prioritised(TASK))
    assert not counts["always"] and counts["often"] == pytest.approx(200, abs=40)


def test_training_goes_on_once_everything_has_retired():
    counts, _ = proposed_after_one_epoch(curricula.retiring(TASK, threshold=0))
    assert counts.total() == 1000


def test_a_ladder_climbs_on_success_and_is_judged_on_its_top():
    rungs = [Part(tasks.satisfiability, {"clauses": count}) for count in (2, 4, 8)]
    task, state, seen = curricula.ladder(tasks.mixture(rungs), window=8), None, []
    for reward in (0, 0, 1, 1, 1, 1, 1, 1, 1):
        state, problems = task.propose(state, 4, 0)
        seen += {problem.prompt.count("(") for problem in problems}
        state = task.observe(state, problems, [reward] * 4)
    assert seen == [2, 2, 2, 2, 4, 4, 8, 8, 8] and task.metrics(state) == {"rung": 2}
    assert {problem.prompt.count("(") for problem in task.held_out(9)} == {8}
    with pytest.raises(UserError, match="list of tasks, easiest first"):
        curricula.ladder(TASK)


def test_any_satisfying_assignment_is_right_and_fewer_are_as_difficulty_grows():
    shares = {}
    for clauses in (2, 5, 13):
        problems = tasks.satisfiability(clauses=clauses).held_out(10)
        for problem, bits in itertools.product(problems, itertools.product("01", repeat=5)):
            formula = re.search(r"\(.*\)", problem.prompt)[0]
            holds = eval(formula, {f"x{i + 1}": bit == "1" for i, bit in enumerate(bits)})
            assert problem.verify(f"So it is {''.join(bits)}.") == holds
            shares.setdefault(problem.columns["difficulty"], []).append(holds)
        assert all(one.verify(one.demonstration) and not one.verify("101") for one in problems)
    assert list(shares)[1] == pytest.approx(math.log2(5) + 2 * math.log2(5) - 3 + 5 / 3)
    assert [sum(shares[key]) for key in sorted(shares)] == sorted(map(sum, shares.values()))[::-1]


def test_a_problem_is_known_again_whichever_solution_it_comes_with():
    routes = tasks.routes(min_distance=30, max_distance=30).propose(None, 300, 0)[1]
    assert len({one.key for one in routes}) == len({one.prompt for one in routes}) < 300
    games = [Problem("Guess.", {"secret": n}) for n in (1, 2)]
    assert games[0].key != games[1].key


def test_a_member_of_a_mixture_knows_its_problems_again_and_has_its_metrics_logged():
    def mastered():
        return curricula.retiring(TASK)

    task = Mixture([Part(mastered)], None)
    state, problems = task.propose(None, 1, 0)
    state = task.observe(state, problems, [1.0])
    assert state[1]["mastered"]["keys"].tolist() == [TASK.propose(None, 1, 0)[1][0].key]
    assert task.metrics(state) == {"passed_over/mastered": 0}
