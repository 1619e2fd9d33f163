"""Chooses among a kernel's implementations."""

from typing import Literal, TypeVar

from jaxrl.errors import UserError, suggest

Impl = Literal["auto", "reference", "xla"]
T = TypeVar("T")


def choose(impl: str, *, reference: T, xla: T) -> T:
    known = {"auto": xla, "reference": reference, "xla": xla}
    if impl not in known:
        raise UserError(f"There is no kernel implementation {impl!r}. {suggest(impl, known)}")
    return known[impl]
