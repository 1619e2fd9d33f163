"""What a part says of itself, so that a run supplies what it needs and refuses what cannot work."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from jaxrl.errors import UserError
from jaxrl.run.parts import Part

F = TypeVar("F", bound=Callable[..., Any])
Jobs = str | Sequence[str]


def needs(*columns: str, group_size: int = 1, whole_groups: bool = False) -> Callable[[F], F]:
    """Declares what a part must be given.

    Args:
      columns: that it reads, so that they get computed. `reference` asks for that model alone.
      group_size: the least that it can work with.
      whole_groups: an objective that compares a group's members must see them all at once.
    """
    return _declaring(needs=columns, group_size=group_size, whole_groups=whole_groups)


def role(*, does: Jobs = (), refuses: Jobs = (), relies_on: Jobs = ()) -> Callable[[F], F]:
    """Declares the jobs that a part does, that no other may do, and that some other must do.

    A job is a phrase that follows "a part that". `jaxrl.language.jobs` has the shared ones.
    """
    given = {"does": does, "refuses": refuses, "relies_on": relies_on}
    return _declaring(**{k: (v,) if isinstance(v, str) else tuple(v) for k, v in given.items()})


def batch_reward(fn: F) -> F:
    """Marks a reward as `(batch, context, **options) -> [sequence]`, which may run models."""
    return _declaring(is_batch_reward=True)(fn)


def declared(one: Part, name: str, default: Any = ()) -> Any:
    return getattr(one.fn, name, default)


def does(one: Part, job: str) -> bool:
    return job in declared(one, "does")


def within(parts: Iterable[Any]) -> Iterator[Part]:
    """These parts, and the parts among their options."""
    for one in parts:
        if isinstance(one, Part):
            yield one
            yield from within(one.options.values())
        elif isinstance(one, list):
            yield from within(one)


def needed(parts: Iterable[Part]) -> set[str]:
    return {column for one in within(parts) for column in declared(one, "needs")}


def check_together(parts: Iterable[Part]) -> None:
    every = list(within(parts))
    for one, other in itertools.permutations(every, 2):
        check_beside([one], other.name, declared(other, "does"))
    for one in every:
        for job in declared(one, "relies_on"):
            if not any(does(other, job) for other in every):
                raise UserError(f"{one.name} needs a part that {job}, and the config has none.")


def check_beside(parts: Iterable[Part], name: str, jobs: Sequence[str]) -> None:
    """Refuses any of `parts` that cannot work with `name`, which does `jobs`."""
    for one, job in itertools.product(parts, jobs):
        if job in declared(one, "refuses"):
            raise UserError(f"{one.name} cannot be combined with {name}, which {job}.")


def _declaring(**facts: Any) -> Callable[[F], F]:
    def declare(fn: F) -> F:
        for name, fact in facts.items():  # which adds to any earlier declaration
            earlier = getattr(fn, name, type(fact)())
            setattr(fn, name, earlier + fact if isinstance(fact, tuple) else max(earlier, fact))
        return fn

    return declare
