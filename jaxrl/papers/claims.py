"""A paper's claim, in a form that runs can support or contradict."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from jaxrl.errors import UserError

Samples = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Claim:
    """Write it down, and commit it, before running it.

    Attributes:
      statement: the claim in one sentence.
      arms: a config for each name.
      metric: the logged key whose last value is a run's score.
      higher: the name that is claimed to score above each of the others.
      margin: instead of `higher`, claims that the others lie within this of the first.
      seeds: of each arm.
      mechanism: a logged key that is above 0 when what the paper adds takes effect, such as the
        share of tokens clipped. With `derive`, one of the names that it returns.
      derive: for a claim about a procedure, turns each arm's `[seeds]` scores into named,
        independent samples, which are judged in the arms' place.
      paper: its title and arXiv number.
    """

    statement: str
    arms: Mapping[str, ConfigDict]
    metric: str
    higher: str | None = None
    margin: float | None = None
    seeds: int = 5
    mechanism: str | None = None
    derive: Callable[[Samples], Samples] | None = None
    paper: str = ""

    def __post_init__(self) -> None:
        if (self.higher is None) == (self.margin is None):
            raise UserError("A claim needs either `higher`, which names an arm, or a `margin`.")
        if self.derive is None:
            subject(self, list(self.arms))


def subject(claim: Claim, names: Sequence[str]) -> str:
    """The one of `names` that the others are judged against."""
    if len(names) < 2 or claim.higher not in (None, *names):
        raise UserError(
            f"A claim needs two arms or more, with `higher` among them. It has {list(names)}."
        )
    return claim.higher or names[0]
