"""Tools in ordinary messages, for a model whose chat template has no place for them."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.models.chat_template import Messages

Schemas = Sequence[Mapping[str, Any]]
_OFFER = """You can use these tools:
{}
To use one, write <tool_call>{{"name": NAME, "arguments": {{...}}}}</tool_call> and stop.

"""


def offer(prompt: str | Messages, tools: Schemas) -> str | Messages:
    """At the start of the first user's message, since not every template takes a system's."""
    listed = (json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    text = _OFFER.format("\n".join(listed))
    if isinstance(prompt, str):
        return text + prompt
    first = next((at for at, one in enumerate(prompt) if one["role"] == "user"), 0)
    told = {**prompt[first], "content": text + prompt[first]["content"]}
    return [*prompt[:first], told, *prompt[first + 1 :]]


def as_user(messages: Messages) -> Messages:
    """Results in a row become one message, since some templates want roles to alternate."""
    plain: list[Mapping[str, Any]] = []
    for is_result, run in itertools.groupby(messages, lambda one: one["role"] == "tool"):
        own = list(run)
        results = (f"<tool_response>{one['content']}</tool_response>" for one in own)
        plain += [{"role": "user", "content": "\n".join(results)}] if is_result else own
    return plain
