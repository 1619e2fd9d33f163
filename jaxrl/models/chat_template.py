"""Renders chat templates, with the helpers that Hugging Face templates expect."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from jaxrl.errors import UserError

Messages = Sequence[Mapping[str, Any]]


def render(template: str, messages: Messages, **variables: Any) -> str:
    try:
        unused = {"tools": None, "documents": None}
        return _compile(template).render(unused | variables, messages=messages)
    except (jinja2.TemplateError, TypeError) as error:
        raise UserError(
            f"The model's chat template refuses {list(messages)!r:.200}: {error}"
        ) from error


class _Generation(jinja2.ext.Extension):
    """Some templates mark the assistant's text with `{% generation %}`. We need only the text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own declaration)

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@functools.cache
def _compile(template: str) -> jinja2.Template:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    # Sandboxed, because a template comes with a downloaded model.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment.from_string(template)
