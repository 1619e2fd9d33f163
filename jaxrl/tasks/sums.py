"""Arithmetic problems."""

import math
import random
import re

from jaxrl.errors import UserError
from jaxrl.run.parts import Count, Fraction
from jaxrl.tasks.problems import Generated, Problem, Task


def arithmetic(
    *,
    digits: Count = 1,
    terms: Count = 2,
    operators: str = "+-",
    template: str = "What is {}? Answer briefly.",
    held_out: Fraction = 0.3,
) -> Task:
    """Expressions such as `7 - 12`. More `digits`, `terms` or `operators` (of `+-*`) are harder."""
    if not operators or set(operators) - set("+-*"):
        raise UserError(f"arithmetic's operators must be among '+-*', not {operators!r}.")
    if "{}" not in template:
        raise UserError("arithmetic's template needs a {} where the expression goes.")

    def make(rng: random.Random) -> Problem:
        expression = str(rng.randrange(10**digits))
        for _ in range(terms - 1):
            expression += f" {rng.choice(operators)} {rng.randrange(10**digits)}"
        products = re.findall(r"-?\d+(?:\*\d+)*", expression.replace(" ", ""))
        answer = str(sum(math.prod(map(int, product.split("*"))) for product in products))
        prompt = template.replace("{}", expression)
        return Problem(prompt, {"answer": answer}, demonstration=answer, source="arithmetic")

    return Generated(make, held_out)
