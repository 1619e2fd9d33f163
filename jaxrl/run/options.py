"""Checks the values of options against their functions' annotations."""

import collections.abc
import dataclasses
import importlib
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.errors import UserError, suggest
from jaxrl.run import files, parts, user_code
from jaxrl.run.parts import Function, Part, Range, Slot


@dataclasses.dataclass(frozen=True)
class Location:
    """Marks text as a path. It is saved whole, so that a run opens from any folder."""

    applies: Callable[[str], bool] = bool

    def __call__(self, text: str) -> str:
        if files.is_remote(text):
            return text
        return files.original(text) if self.applies(text) else text


FilePath = Annotated[str, Location()]
FolderOrName = Annotated[str, Location(lambda text: files.on_disk(text).is_dir())]

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Spec:
    """What an option accepts. With no kind, choice, item or slot, any plain data will do."""

    optional: bool = False
    kinds: tuple[type, ...] = ()
    choices: tuple[Any, ...] = ()
    item: "Spec | None" = None
    slot: Slot | None = None
    bounds: Range | None = None
    location: Location | None = None

    @property
    def is_open(self) -> bool:
        return not (self.kinds or self.choices or self.item or self.slot)

    def __str__(self) -> str:
        words = [_KIND_NAMES.get(kind, "a dict") for kind in self.kinds]
        words += [repr(choice) for choice in self.choices]
        words += ["a list"] * bool(self.item) + ["None"] * self.optional
        if self.slot:
            words.append("a schedule" if self.slot is parts.SCHEDULE else "a part")
        return " or ".join(words)


def option_spec(fn: Function, name: str, slot: Slot | None, *, where: str) -> Spec:
    """What the option `name` accepts when `fn` stands in `slot`."""
    parameter = parts.parameter(fn, name, where=where)
    if slot and name in slot.annotations:
        return _spec(slot.annotations[name])
    spec = _spec(parameter.annotation)
    if spec.is_open and isinstance(parameter.default, bool | str):
        return Spec(optional=True, kinds=(type(parameter.default),))
    if spec.is_open and isinstance(parameter.default, int | float):
        return Spec(optional=True, kinds=(int, float))
    return dataclasses.replace(spec, optional=spec.optional or parameter.default is None)


def _spec(annotation: Any) -> Spec:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        fields = {Slot: "slot", Range: "bounds", Location: "location"}
        marks = {fields[type(mark)]: mark for mark in args[1:] if type(mark) in fields}
        return dataclasses.replace(_spec(args[0]), **marks)
    if origin in (typing.Union, types.UnionType):
        members = [_spec(arg) for arg in args if arg is not types.NoneType]
        if any(member.is_open for member in members):
            return Spec()
        merged: dict[str, Any] = {k: v for member in members for k, v in vars(member).items() if v}
        merged["kinds"] = sum((member.kinds for member in members), ())
        merged["optional"] = len(members) < len(args)
        return Spec(**merged)
    if origin is typing.Literal:
        return Spec(choices=args)
    if (origin or annotation) in (list, tuple, collections.abc.Sequence):
        alike = len(args) == 1 or args[1:] == (...,)
        return Spec(item=_spec(args[0]) if alike else Spec())
    if (origin or annotation) in (dict, collections.abc.Mapping):
        return Spec(kinds=(dict,))
    return Spec(kinds=(annotation,)) if annotation in (bool, int, float, str) else Spec()


def expand(value: Any, slot: Slot, where: str) -> Any:
    """Turns the shorthands for a part (a name, a bare function, a list) into a part."""
    if isinstance(value, list | tuple) and slot.combine:
        return slot.combine(list(value))
    if callable(value):
        return parts.part(value)
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if ".py:" in text:
        return parts.part(user_code.load_function(text))
    if text.endswith(".py"):
        raise UserError(f"{where}: name the function too, as in {text}:my_function.")
    known = _short_names(slot)
    if text in known:
        return parts.part(known[text])
    if bundled := _from_a_paper(text):
        return parts.part(bundled)
    if slot.natural and (natural := slot.natural(text)) is not None:
        return natural
    raise UserError(
        f"{where}: there is nothing called {text!r}. {suggest(text, [*known, *slot.examples])} "
        "Your own function goes in as file.py:function."
    )


def _from_a_paper(text: str) -> Function | None:
    """Such as `cure.branching`."""
    module, _, name = text.removeprefix("jaxrl.papers.").partition(".")
    if not (module.isidentifier() and name.isidentifier()):
        return None
    papers = importlib.import_module("jaxrl.papers")
    found = module in papers.__all__ and name in getattr(papers, module).__all__
    return getattr(getattr(papers, module), name) if found else None


def _short_names(slot: Slot) -> dict[str, Function]:
    if slot.module is None:
        return {}
    members = vars(importlib.import_module(slot.module))  # not `getattr`: deprecated names warn
    named = {name: members.get(name) for name in slot.only or members["__all__"]}
    return {name: fn for name, fn in named.items() if inspect.isfunction(fn)}


@dataclasses.dataclass(frozen=True)
class Checker:
    """Checks the options of one config, giving plain data and `Part`s with all defaults filled in.

    Attributes:
      top: the config's top-level values, which some options inherit.
      check_stage: checks a whole config found in a slot.
    """

    top: Mapping[str, Any]
    check_stage: Callable[[ConfigDict, Slot, str], Any]

    def options(
        self, fn: Function, given: Mapping[str, Any], slot: Slot | None, where: str
    ) -> dict[str, Any]:
        inputs = slot.inputs if slot else ()
        try:
            taken = inspect.signature(fn).bind_partial(*inputs).arguments
        except TypeError:
            raise UserError(
                f"{where}: {parts.name_of(fn)} must take ({', '.join(inputs)}) as its first "
                "arguments."
            ) from None
        values = {k: v for k, v in (parts.defaults(fn) | dict(given)).items() if k not in taken}
        for name, key in slot.inherits.items() if slot else ():
            if name in parts.keywords(fn) and values.get(name) is None:
                values[name] = self.top.get(key)
        label = where if slot is None else f"{where} ({parts.name_of(fn)})"
        specs = {name: option_spec(fn, name, slot, where=label) for name in values}
        for name, p in parts.keywords(fn).items():
            if p.default is p.empty and name not in {*values, *taken} and not (slot and slot.fed):
                raise UserError(f"{label} needs a value: set {where}.{name}.")
        return {name: self.value(v, specs[name], f"{where}.{name}") for name, v in values.items()}

    def value(self, value: Any, spec: Spec, where: str) -> Any:
        if value is None and (spec.optional or spec.is_open):
            return None
        if spec.item and isinstance(value, list | tuple):
            return [self.value(v, spec.item, f"{where}.{i}") for i, v in enumerate(value)]
        if spec.item and spec.item.slot:  # one part, where several may stand
            return [] if value is None else [self.value(value, spec.item, where)]
        if spec.is_open:
            return self._plain(value, where)
        if spec.slot and not isinstance(value, numbers.Number | None):
            return self._part(expand(value, spec.slot, where), spec.slot, where)
        if dict in spec.kinds and isinstance(value, Mapping | ConfigDict):
            return self._plain(value, where)
        checked = _scalar(value, spec)
        if checked is None:
            raise UserError(f"{where} must be {spec}, not {value!r}.")
        if spec.bounds and checked not in spec.bounds:
            raise UserError(f"{where} must be {spec.bounds}, not {value!r}.")
        return spec.location(checked) if spec.location else checked

    def _part(self, value: Any, slot: Slot, where: str) -> Any:
        if isinstance(value, ConfigDict) and "experiment" in value and slot.after_stage:
            unset = [name for name in slot.inherits if name in value and value[name] is None]
            inherited = {name: self.top.get(slot.inherits[name]) for name in unset}
            return self.check_stage(parts.node(dict(value.items()) | inherited), slot, where)
        if not isinstance(value, ConfigDict) or "part" not in value:
            raise UserError(f"{where} must be a part, such as part(function, option=1).")
        options = dict(value.items())
        fn = options.pop("part")
        return Part(fn, self.options(fn, options, slot, where), slot)

    def _plain(self, value: Any, where: str) -> Any:
        if callable(value) or (isinstance(value, ConfigDict) and "part" in value):
            slot = Slot(fed=True)
            return self._part(expand(value, slot, where), slot, where)
        if isinstance(value, list | tuple):
            return [self._plain(v, f"{where}.{i}") for i, v in enumerate(value)]
        if isinstance(value, Mapping | ConfigDict) and all(isinstance(k, str) for k in value):
            return {k: self._plain(v, f"{where}.{k}") for k, v in value.items()}
        plain = _scalar(value, Spec(kinds=(bool, int, float, str)))
        if plain is None and value is not None:
            raise UserError(
                f"{where} must be plain data or a function, so that it can be saved with the run. "
                f"It is {value!r:.80}."
            )
        return plain


def _scalar(value: Any, spec: Spec) -> Any:
    """`value` as one of the kinds that `spec` accepts, or None."""
    if isinstance(value, bool):
        return value if bool in spec.kinds else None
    if isinstance(value, str | os.PathLike):
        return os.fspath(value) if str in spec.kinds or value in spec.choices else None
    if not isinstance(value, numbers.Real) or math.isnan(value):
        return None
    if int in spec.kinds and isinstance(value, numbers.Integral):
        return int(value)
    if float in spec.kinds:
        return float(value)
    whole = float(value).is_integer() and (int in spec.kinds or value in spec.choices)
    return int(float(value)) if whole else None
