"""Describes the public interface. `python tests/interface.py` adds what is new to the snapshot."""

import argparse
import dataclasses
import functools
import inspect
import json
import re
import sys
import typing
from pathlib import Path

import jaxrl
from jaxrl import configs
from jaxrl.cli import main
from jaxrl.run.experiment import Experiment

SNAPSHOT = Path(__file__).with_name("interface.json")
SCALES = ("laptop", "smoke", "tiny", "paper", "easy", "hard", "harder", "long")
REQUIRED = "required"
REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
INTERNAL = re.findall(r"`(\w+)`", re.search("public classes are internal: (.*)", REFERENCE)[1])


def facts():
    """Each name's facts. No release may lose one, or add a required one."""
    return dict([*_names(jaxrl), *_commands(), *_configs()])


def broken(old, new):
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        lost = [fact for fact in old[name] if not any(_keeps(fact, own) for own in new[name])]
        found += [f"{name} has lost: {fact}" for fact in lost]
        added = [fact for fact in new[name] if fact not in old[name]]
        found += [f"{name} has gained: {fact}" for fact in added if fact.endswith(REQUIRED)]
    return sorted(found)


def parameters(fn):
    """An argument may gain a default, but keeps its name, its place and any default that it has."""
    found = []
    for place, one in enumerate(inspect.signature(fn).parameters.values()):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            found.append("*" if one.kind is one.VAR_POSITIONAL else "**")
            continue
        if one.name in INTERNAL:
            continue
        found += [f"{one.name} at {place}"] * (one.kind is not one.KEYWORD_ONLY)
        found.append(f"{one.name}={REQUIRED if one.default is one.empty else _text(one.default)}")
    return found


def _keeps(old, new):
    return old == new or (old.endswith(REQUIRED) and new.startswith(old.removesuffix(REQUIRED)))


def _names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from _names(value)
        elif inspect.isclass(value):
            yield from _members(path, value)
        else:
            yield path, parameters(value) if _is_called(value) else []


def _is_called(value):
    return callable(value) and typing.get_origin(value) is None  # as a type's alias is not


def _members(path, kind):
    is_made = not (issubclass(kind, Exception) or getattr(kind, "_is_protocol", False))
    is_made &= kind not in (jaxrl.language.Context, jaxrl.analysis.Comparison)
    yield path, parameters(kind) if is_made else []
    if issubclass(kind, Experiment):  # whose methods are internal
        return
    for owner in (one for one in kind.__mro__ if one.__module__.startswith("jaxrl")):
        for name, value in vars(owner).items():
            value = getattr(value, "__func__", value)  # of a static or class method
            if not name.startswith("_") and name not in INTERNAL:
                yield f"{path}.{name}", parameters(value) if inspect.isfunction(value) else []


def _commands():
    [commands] = [a for a in main._parser()._actions if isinstance(a, argparse._SubParsersAction)]
    for name, parser in commands.choices.items():
        found = []
        for place, action in enumerate(parser._actions):
            for flag in action.option_strings or [f"{action.dest} at {place}"]:
                found.append(f"{flag}={REQUIRED if action.required else _text(action.default)}")
                found += [f"{flag} takes {choice}" for choice in action.choices or ()]
        yield f"jaxrl {name}", found


def _configs():
    for name in configs.bundled():
        for scale in ("", *(f":{own}" for own in SCALES)):
            try:
                config = jaxrl.load_config(name + scale)
            except jaxrl.UserError:
                continue
            yield name + scale, [] if scale else _keys(config)


def _keys(config, path=""):
    """Each part by its place. Its options are among the names' facts."""
    if isinstance(config, list):
        return [key for i, own in enumerate(config) for key in _keys(own, f"{path}.{i}")]
    if not hasattr(config, "items"):
        return []
    fn = config.get("part") or config.get("experiment")
    inside = [key for name, own in config.items() for key in _keys(own, f"{path}.{name}")]
    return [f"config{path}: {_text(fn)}"] * bool(fn) + inside


def _text(value):
    if isinstance(value, functools.partial):
        options = (f"{name}={_text(own)}" for name, own in value.keywords.items())
        return f"{_text(value.func)}({', '.join(options)})"
    if dataclasses.is_dataclass(value) or " at 0x" in repr(value) or callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


if __name__ == "__main__":
    now = facts()
    if SNAPSHOT.exists() and (faults := broken(json.loads(SNAPSHOT.read_text()), now)):
        sys.exit("\n".join(faults))
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in sorted(now.items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
