"""Applies `--config.a.b=value` flags to a config."""

import ast
import json
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxrl.errors import UserError, suggest
from jaxrl.run import options, parts
from jaxrl.run.config import owner
from jaxrl.run.options import Spec

_WORDS = {"none": None, "null": None, "true": True, "false": False}


def override(config: ConfigDict, flags: Mapping[str, str]) -> ConfigDict:
    """A copy of `config` with each dotted path set from text."""
    # Shallow paths first: a part is swapped before its options are set, in any order of flags.
    for path in sorted(flags, key=lambda path: path.count(".")):
        config = _set(config, Spec(), path.split("."), flags[path], "config")
    return config


def _set(value: Any, spec: Spec, path: list[str], text: str, where: str) -> Any:
    if not path:
        return _parse(text, spec, where)
    name, rest, inner = path[0], path[1:], f"{where}.{path[0]}"
    if spec.item and value is not None:
        items = list(value) if isinstance(value, list | tuple) else [value]
        index, rest = _find(items, spec.item, path, where)
        items[index] = _set(items[index], spec.item, rest, text, where)
        return items
    if spec.slot:
        value = options.expand(value, spec.slot, where)
    if isinstance(value, ConfigDict) and "experiment" in value:
        fn = owner(value["experiment"], name, where)
        child = options.option_spec(fn, name, None, where=where)
    elif isinstance(value, ConfigDict) and "part" in value:
        fn = value["part"]
        child = options.option_spec(fn, name, spec.slot, where=f"{where} ({parts.name_of(fn)})")
    elif isinstance(value, Mapping | ConfigDict) or (value is None and dict in spec.kinds):
        entries = dict(value.items()) if value else {}
        return entries | {name: _set(entries.get(name), Spec(), rest, text, inner)}
    else:
        advice = f" Choose a part first, with --{where}=NAME." if spec.slot or spec.item else ""
        raise UserError(f"{where} is {value!r}, which has no option {name!r}.{advice}")
    entries = dict(value.items())
    current = entries.get(name, parts.defaults(fn).get(name))
    return parts.node(entries | {name: _set(current, child, rest, text, inner)})


def _find(items: list[Any], spec: Spec, path: list[str], where: str) -> tuple[int, list[str]]:
    """Which item a path means, by position or function name, and the rest of the path."""
    if not items:
        raise UserError(f"{where} is empty. Choose a part first, with --{where}=NAME.")
    names = [str(index) for index in range(len(items))]
    if spec.slot:
        expanded = [options.expand(item, spec.slot, where) for item in items]
        names += [parts.name_of(item.get("part") or item["experiment"]) for item in expanded]
    if path[0] in names:
        return names.index(path[0]) % len(items), path[1:]
    if len(items) == 1 and spec.slot:
        return 0, path
    raise UserError(f"{where} is a list with no item {path[0]!r}. {suggest(path[0], names)}")


def _parse(text: str, spec: Spec, where: str) -> Any:
    literal = _literal(text)
    if literal is None and (spec.optional or str not in spec.kinds) and text not in spec.choices:
        return None
    if str in spec.kinds or text in spec.choices:
        return text
    if spec.item or (spec.slot and spec.slot.combine and "," in text):
        if isinstance(literal, list | tuple) and ... not in literal:
            return list(literal)
        pieces = [text] if os.path.exists(text) else text.strip("[]()").split(",")
        item = spec.item or Spec(slot=spec.slot)
        values = [_parse(piece.strip(), item, where) for piece in pieces if piece.strip()]
        return values if spec.item or len(values) != 1 else values[0]
    if spec.kinds == (bool,) and text in ("0", "1"):
        return text == "1"
    return text if spec.slot and not spec.kinds else literal


def _literal(text: str) -> Any:
    """The value that `text` spells in Python or JSON, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (ast.literal_eval, json.loads, float):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text
