"""Tool calls: how a function is described to a model, and how its calls are read and made."""

import asyncio
import functools
import inspect
import json
import re
import threading
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from jaxrl.errors import UserError
from jaxrl.run import parts

Tool = Callable[..., Any]
FAILURES = ("malformed", "error", "timeout")
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_BARE = re.compile(r'\s*\{\s*"(name|type)"\s*:')  # as Llama 3 writes a call
_KINDS: dict[Any, str] = {str: "string", bool: "boolean", int: "integer", float: "number"}
_KINDS |= {list: "array", Sequence: "array", dict: "object", Mapping: "object", type(None): "null"}
_FORM = 'A call is {"name": NAME, "arguments": {...}}.'


class Result(NamedTuple):
    text: str
    failure: str | None = None


class OverdueError(Exception):
    """Unlike a `TimeoutError`, this cannot be the function's own."""


def describe(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """JSON schemas, in the form that chat templates take."""
    described = [{"type": "function", "function": _schema(tool)} for tool in tools]
    if len({_name(tool) for tool in tools}) < len(tools):
        raise UserError(f"Tools need different names: {', '.join(map(_name, tools))}.")
    return described


def found_in(message: str) -> list[str]:
    """The text of each call, well formed or not."""
    return _TAGGED.findall(message) or ([message] if _BARE.match(message) else [])


def make(call: str, tools: Sequence[Tool], seconds: float) -> Result:
    """Whatever goes wrong becomes text for the model."""
    try:
        tool, arguments = _read(call, {_name(tool): tool for tool in tools})
    except (ValueError, RecursionError) as error:
        return Result(f"Error: {error}", "malformed")
    try:
        value = within(seconds, tool, **arguments)
        return Result(value if isinstance(value, str) else _as_text(value))
    except OverdueError:
        return Result(f"Error: {_name(tool)} took too long.", "timeout")
    except (Exception, SystemExit) as error:
        return Result(f"Error: {type(error).__name__}: {error}", "error")


def begin(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
    """Calls `fn` in a thread that, unlike an executor's, cannot keep the process from ending."""
    future: futures.Future[Any] = futures.Future()

    def run() -> None:
        try:
            value = fn(*args, **kwargs)
            future.set_result(asyncio.run(value) if inspect.iscoroutine(value) else value)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if getattr(fn, "cannot_hang", False):
        return fn(*args, **kwargs)
    if not futures.wait([future := begin(fn, *args, **kwargs)], seconds).done:
        raise OverdueError(f"it ran past tool_timeout ({seconds:g} s)")
    return future.result()


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _function(tool: Tool) -> Tool:
    return _function(inner) if (inner := getattr(tool, "fn", getattr(tool, "func", None))) else tool


def _name(tool: Tool) -> str:
    return parts.name_of(_function(tool))


def _offered(tool: Tool) -> dict[str, inspect.Parameter]:
    """What a partial has bound is hidden, and so is a keyword-only parameter that has a value."""
    named, options = list(parts.keywords(_function(tool)).items()), getattr(tool, "options", ())
    skipped, bound = (
        (len(tool.args), tool.keywords) if isinstance(tool, functools.partial) else (0, {})
    )
    return {
        name: one
        for name, one in named[skipped:]
        if name not in bound
        and (one.kind is not one.KEYWORD_ONLY or (name not in options and one.default is one.empty))
    }


def _schema(tool: Tool) -> dict[str, Any]:
    offered = _offered(tool)
    return {
        "name": _name(tool),
        "description": inspect.getdoc(_function(tool)) or "",
        "parameters": {
            "type": "object",
            "properties": {
                name: _type(p.annotation, f"{name} of the tool {_name(tool)}")
                for name, p in offered.items()
            },
            "required": [name for name, p in offered.items() if p.default is p.empty],
        },
    }


def _type(annotation: Any, where: str) -> dict[str, Any]:
    origin, inside = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        note = " ".join(one for one in inside[1:] if isinstance(one, str))
        return _type(inside[0], where) | ({"description": note} if note else {})
    if origin is typing.Literal:
        return _type(type(inside[0]), where) | {"enum": list(inside)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_type(one, where) for one in inside]}
    if origin not in _KINDS:
        raise UserError(
            f"The parameter {where} needs a type that JSON has: str, int, float, bool, list, dict, "
            "a Literal, or a union of them."
        )
    items = {"items": _type(inside[0], where)} if _KINDS[origin] == "array" and inside else {}
    return {"type": _KINDS[origin]} | items


def _fits(value: Any, schema: Mapping[str, Any]) -> bool:
    if "anyOf" in schema:
        return any(_fits(value, one) for one in schema["anyOf"])
    kind = _KINDS[type(value)]
    if kind != schema["type"] and (kind, schema["type"]) != ("integer", "number"):
        return False
    if "items" in schema:
        return all(_fits(item, schema["items"]) for item in value)
    return value in schema.get("enum", [value])


def _read(text: str, tools: Mapping[str, Tool]) -> tuple[Tool, dict[str, Any]]:
    try:
        call = json.loads(text)
    except ValueError:
        raise ValueError(f"that is not JSON. {_FORM}") from None
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str):
        raise ValueError(f"the call has no name. {_FORM}")
    if name not in tools:
        raise ValueError(f"there is no tool {name!r:.40}. The tools are {', '.join(tools)}.")
    if not isinstance(arguments := call.get("arguments", call.get("parameters", {})), dict):
        raise ValueError(f"the arguments are not an object. {_FORM}")
    schema = _schema(tools[name])["parameters"]
    if missing := [key for key in schema["required"] if key not in arguments]:
        raise ValueError(f"{name} needs {', '.join(missing)}.")
    for key, value in arguments.items():
        if key not in schema["properties"]:
            raise ValueError(f"{name} has no argument {key!r:.40}.")
        if not _fits(value, schema["properties"][key]):
            raise ValueError(f"{key} must be {_as_text(schema['properties'][key])}.")
    return tools[name], arguments
