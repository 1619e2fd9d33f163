"""Parts, a function and its keyword arguments, and the annotations that make an option a slot."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.errors import UserError, suggest

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """Marks an option, through `Annotated`, as one that holds a part.

    Attributes:
      module: its public functions are the slot's short names.
      only: those of them that belong to it, where several slots share a module.
      examples: of what `natural` takes, to suggest after a mistake.
      inputs: the positional arguments that the slot's owner passes.
      fed: whether the owner also passes keywords, so that required ones are not missing options.
      natural: makes a part of any other text, such as a model id or a file name.
      combine: makes one part of a list of them.
      after_stage: makes a part of a finished stage's export folder and that stage's config.
      annotations: for options of third-party functions, in place of their own.
      inherits: options, of a part or a stage, that unless set take a top-level key's value.
      for_training: whether a trained run can be read without what stands in it.
    """

    module: str | None = None
    only: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    fed: bool = False
    natural: Callable[[str], ConfigDict | None] | None = None
    combine: Callable[[list[Any]], ConfigDict] | None = None
    after_stage: Callable[[str, Any], "Part"] | None = None
    annotations: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    inherits: Mapping[str, str] = dataclasses.field(default_factory=dict)
    for_training: bool = False


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds a number, through `Annotated`."""

    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.at_least <= value <= self.at_most and value > self.above

    def __str__(self) -> str:
        bounds = dataclasses.asdict(self).items()
        return " and ".join(f"{k.replace('_', ' ')} {v:g}" for k, v in bounds if math.isfinite(v))


SCHEDULE = Slot("jaxrl.schedules", inputs=("step",), inherits={"horizon": "steps"})
Count = Annotated[int, Range(at_least=1)]
Natural = Annotated[int, Range(at_least=0)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Fraction = Annotated[float, Range(at_least=0, at_most=1)]
Coefficient = Annotated[float, Range(at_least=0), SCHEDULE]  # a number, or a schedule of them


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """A checked part. Calling it calls the function with its options."""

    fn: Function
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    slot: Slot | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **{**self.options, **kwargs})

    @property
    def name(self) -> str:
        return name_of(self.fn)

    def at(self, step: Any, cast: Function = lambda value: value) -> "Part":
        """This part with each schedule among its options replaced by its value at `step`."""
        now = {
            name: cast(value(step))
            for name, value in self.options.items()
            if isinstance(value, Part) and value.slot is SCHEDULE
        }
        for name, value in self.options.items():  # one of its own kind, which it wraps
            if isinstance(value, Part) and self.slot and value.slot is self.slot:
                now[name] = value.at(step, cast)
        return dataclasses.replace(self, options={**self.options, **now})


def value_at(coefficient: Any, step: Any) -> Any:
    """A `Coefficient`, whether it is a number or a schedule."""
    return coefficient(step) if callable(coefficient) else coefficient


def part(fn: Function, /, **options: Any) -> ConfigDict:
    """A function and its keyword arguments, to go in a slot of a config."""
    if not callable(fn):
        raise UserError(f"A part is made of a function, not {fn!r}.")
    if isinstance(fn, functools.partial) and not fn.args:
        return part(fn.func, **(fn.keywords | options))
    for name in options:
        parameter(fn, name, where=name_of(fn))
    return node({"part": fn} | defaults(fn) | options)


class _Node(ConfigDict):
    def __setitem__(self, name: str, value: Any) -> None:
        """A bare function becomes a part: an option set on the function itself would be lost."""
        if isinstance(value, list | tuple) and any(map(callable, value)):
            value = [part(item) if callable(item) else item for item in value]
        elif callable(value) and name not in ("part", "experiment"):
            value = part(value)
        super().__setitem__(name, value)

    def update(self, *others: Any, **entries: Any) -> None:
        """A part or stage replaces what was there: merging would mix two functions' options."""
        for other in (*others, entries):
            for name, value in other.items():
                if isinstance(value, dict) and isinstance(self.get(name), ConfigDict):
                    self[name].update(value)
                else:
                    self[name] = value


def node(entries: Mapping[str, Any]) -> ConfigDict:
    """A `ConfigDict` that takes any value anywhere; types are checked against signatures later."""
    config = _Node(type_safe=False, convert_dict=False, sort_keys=False)
    config.update(entries)
    return config


def name_of(fn: Function) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def unique_names(names: Sequence[str]) -> list[str]:
    """Numbers the repeats: `a, b, a` becomes `a, b, a_2`."""
    counts = (names[: index + 1].count(name) for index, name in enumerate(names))
    return [name if n == 1 else f"{name}_{n}" for name, n in zip(names, counts, strict=True)]


def parameters(fn: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(fn, eval_str=True).parameters
    except NameError:  # an annotation that only a type checker can see
        return inspect.signature(fn).parameters


def keywords(fn: Function) -> dict[str, inspect.Parameter]:
    """The parameters of `fn` that can be passed by name."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: p for name, p in parameters(fn).items() if p.kind in named}


def takes_any_keyword(fn: Function) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in parameters(fn).values())


def parameter(fn: Function, name: str, *, where: str) -> inspect.Parameter:
    """The option `name` of `fn`."""
    known = keywords(fn)
    if name in known:
        return known[name]
    # A reward's `**columns` would swallow a misspelt option, so it does not count.
    if takes_any_keyword(fn) and "completion" not in known:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
    raise UserError(f"{where} has no option {name!r}. {suggest(name, known)}")


def defaults(fn: Function) -> dict[str, Any]:
    """The defaults of `fn` that a config can hold: plain data, and the parts in its slots."""
    return {
        name: p.default
        for name, p in keywords(fn).items()
        if p.default is not p.empty and (_is_plain(p.default) or slot_of(p.annotation))
    }


def slot_of(annotation: Any) -> Slot | None:
    """The slot that an annotation marks, looking inside unions and sequences."""
    inside = [*getattr(annotation, "__metadata__", ()), *getattr(annotation, "__args__", ())]
    for item in inside:
        if found := item if isinstance(item, Slot) else slot_of(item):
            return found
    return None


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)
