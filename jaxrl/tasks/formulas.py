"""Boolean satisfiability, at any difficulty, after SATURN, arXiv 2505.16368."""

import functools
import math
import random
import re

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Fraction
from jaxrl.tasks.answers import extract_answer
from jaxrl.tasks.problems import Generated, Problem, Task
from jaxrl.tasks.rewards import cannot_hang

Clause = list[tuple[int, bool]]  # each variable, and the value that satisfies it


def satisfiability(
    *, literals: Count = 3, variables: Count = 5, clauses: Count = 5, held_out: Fraction = 0.1
) -> Task:
    """Give each variable a value so that every clause holds. Any such assignment is right.

    The column `difficulty` is SATURN's estimate, from the three sizes.
    """
    if literals > variables:
        raise UserError(f"A clause cannot have {literals} of only {variables} variables.")
    difficulty = math.log2(variables * clauses**2) - literals + variables / literals

    def make(rng: random.Random) -> Problem:
        planted = [rng.random() < 0.5 for _ in range(variables)]
        formula: list[Clause] = []
        while len(formula) < clauses:
            chosen = sorted(rng.sample(range(variables), literals))
            clause = [(index, rng.random() < 0.5) for index in chosen]
            formula += [clause] * any(planted[index] == value for index, value in clause)
        written = (" or ".join(f"{'not ' * (not v)}x{i + 1}" for i, v in own) for own in formula)
        return Problem(
            f"Make this true: ({') and ('.join(written)}). End with the values of x1 to "
            f"x{variables} as {variables} digits in a row, 1 for true and 0 for false.",
            {"difficulty": difficulty},
            verify=functools.partial(_satisfies, formula, variables),
            demonstration="".join(str(int(value)) for value in planted),
            source="satisfiability",
        )

    return Generated(make, held_out)


@cannot_hang
def _satisfies(formula: list[Clause], variables: int, completion: str) -> bool:
    digits = re.findall(rf"\b[01]{{{variables}}}\b", extract_answer(completion) or completion)
    return bool(digits) and all(
        any((digits[-1][index] == "1") == value for index, value in clause) for clause in formula
    )
