"""Makes problems of users' rows."""

import dataclasses
import decimal
import functools
import json
import logging
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from jaxrl.data import tables
from jaxrl.data.tables import Row, fold
from jaxrl.errors import UserError, suggest
from jaxrl.run import files
from jaxrl.run.options import FilePath
from jaxrl.run.parts import Count, Fraction
from jaxrl.tasks.interaction import Interactive
from jaxrl.tasks.pairs import SIDES
from jaxrl.tasks.problems import Listed, Problem, Prompt, Task, identity

logger = logging.getLogger(__name__)

_PROMPTS = ("prompt", "question", "problem", "messages")
_ANSWERS = ("answer", "solution")
_DEMONSTRATIONS = ("completion", "solution")
_HELD_OUT = 0.1
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!)")


def from_file(
    path: FilePath,
    *,
    test_path: FilePath | None = None,
    held_out: Fraction = _HELD_OUT,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    completion_column: str | None = None,
    encoding: str | None = None,
    decimal_mark: Literal[".", ","] | None = None,
    max_row_chars: Count = 10**7,
) -> Task:
    """Problems from a JSONL, JSON, CSV, TSV or Parquet file.

    Args:
      path: the training problems.
      test_path: the held-out problems. Any that `path` also has are not trained on.
      held_out: without `test_path`, the share of distinct prompts to hold out.
      prompt_column: by default the first of `prompt`, `question`, `problem` and `messages`.
      answer_column: by default `answer`, or else `solution`.
      completion_column: what supervised training imitates; by default `completion`, `solution`,
        `chosen`, a closing assistant message, or else the answer.
      encoding: needed only if the file is not UTF-8 and has no byte-order mark.
      decimal_mark: how a CSV or TSV file writes its answers; needed only if one is ambiguous.
      max_row_chars: a longer row is refused, as it is most likely many rows run together.
    """
    reader = _Reader(prompt_column, answer_column, completion_column, decimal_mark)

    def read(file: str) -> list[Problem]:
        header = [prompt_column] if prompt_column else [*_PROMPTS, "chosen"]
        rows = tables.read_rows(files.on_disk(file), header=header, encoding=encoding)
        return reader.problems((_within(max_row_chars, row) for row in rows), file)

    if test_path is None:
        return Listed.split(read(path), held_out, path)
    given, test = read(path), read(test_path)
    held = {identity(problem.prompt) for problem in test}
    train = [problem for problem in given if identity(problem.prompt) not in held]
    if not train:
        raise UserError(
            f"Every prompt in {path} is also in {test_path}, so none can be trained on."
        )
    if len(train) < len(given):
        shared = len(given) - len(train)
        logger.warning("Not training on %d prompts of %s that are in %s.", shared, path, test_path)
    return Listed(train, test)


def _within(limit: int, row: Row) -> Row:
    if (size := sum(len(str(cell)) for cell in row.cells.values())) > limit:
        raise UserError(
            f"{row.where}: this row has {size:,} characters, past the task's max_row_chars={limit}."
        )
    return row


def as_task(make: Callable[[], Any], name: str) -> Task:
    """A user's function may return a `Task`, a text environment, or just its rows or problems."""
    if isinstance(made := make(), Task):
        return made
    if hasattr(made, "reset") and hasattr(made, "step"):
        if make() is made:
            raise UserError(f"{name} must make a new environment each time that it is called.")
        return Interactive(make, name)
    items = list(made) if isinstance(made, Iterable) else []
    if items and all(isinstance(item, Problem) for item in items):
        return Listed.split(items, _HELD_OUT, name)
    if not items or not all(isinstance(item, Mapping) for item in items):
        raise UserError(
            f"The task {name} must return a Task, a list of dicts or of Problems, or an "
            "environment with `reset` and `step`."
        )
    rows = (Row(f"{name}, row {number}", dict(item)) for number, item in enumerate(items, 1))
    return Listed.split(_Reader().problems(rows, name), _HELD_OUT, name)


@dataclasses.dataclass(frozen=True)
class _Reader:
    prompt_column: str | None = None
    answer_column: str | None = None
    completion_column: str | None = None
    decimal_mark: str | None = None

    def problems(self, rows: Iterable[Row], name: str) -> list[Problem]:
        problems = [self._problem(row) for row in rows if not all(map(_blank, row.cells.values()))]
        if not problems:
            raise UserError(f"{name} has no problems in it.")
        unanswered = [problem for problem in problems if "answer" not in problem.columns]
        if 0 < len(unanswered) < len(problems):
            raise UserError(f"{unanswered[0].source}: this row has no answer, though others do.")
        return problems

    def _problem(self, row: Row) -> Problem:
        names = {fold(str(name)): name for name in row.cells}
        if len(names) < len(row.cells):
            raise UserError(
                f"{row.where}: two of {list(row.cells)} differ only in case or spacing."
            )

        def find(chosen: str | None, usual: tuple[str, ...], option: str) -> str | None:
            if chosen and fold(chosen) not in names:
                hint = suggest(chosen, names.values())
                raise UserError(f"{row.where}: {option} is {chosen!r}, which is not here. {hint}")
            return next(
                (names[n] for n in ([fold(chosen)] if chosen else usual) if n in names), None
            )

        asked = find(self.prompt_column, _PROMPTS, "prompt_column")
        answered = find(self.answer_column, _ANSWERS, "answer_column")
        shown = find(self.completion_column, _DEMONSTRATIONS, "completion_column")
        pair, shared = _pair({side: row.cells[names[side]] for side in SIDES if side in names}, row)
        if asked is None and not shared:
            raise UserError(
                f"{row.where}: no column is called {', '.join(_PROMPTS)}. "
                f"Set the task's `prompt_column` to one of {list(row.cells)!r:.200}."
            )
        prompt, reply = (shared, None) if shared else _prompt(row.cells[asked or ""], row)
        columns = {_column_name(k): v for k, v in row.cells.items() if k != asked} | pair
        columns.pop("answer", None)
        if all(_blank(columns.get(side)) for side in SIDES):
            columns = {name: value for name, value in columns.items() if name not in SIDES}
        if answered and not _blank(row.cells[answered]):
            columns["answer"] = self._answer(row.cells[answered], row)
        written = _target(row.cells[shown]) if shown else None
        targets = written, pair.get("chosen"), reply, columns.get("answer")
        demonstration = next((t for t in targets if isinstance(t, str) and t), None)
        return Problem(prompt, columns, demonstration=demonstration, source=row.where)

    def _answer(self, value: Any, row: Row) -> Any:
        if row.delimiter is None:
            return _text(value)
        if _SPREADSHEET_ERROR.fullmatch(value):
            raise UserError(f"{row.where}: the answer is the spreadsheet error {value}.")
        if not re.fullmatch(r"[-+]?\d[\d.,]*", value):
            return value
        if self.decimal_mark == ",":
            return value.replace(".", "").replace(",", ".")
        # Spreadsheets write semicolons in the countries where a comma marks decimals.
        european = row.delimiter == ";" and re.search(r",|^-?[1-9]\d{0,2}(\.\d{3})+$", value)
        if not self.decimal_mark and (
            european or re.fullmatch(r"[-+]?[\d.]+,(\d\d?|\d{4,})", value)
        ):
            raise UserError(
                f"{row.where}: the answer {value} depends on how the file writes decimals. "
                "Set the task's `decimal_mark` to ',' or '.'."
            )
        return value


def _blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


@functools.lru_cache(maxsize=1024)
def _column_name(name: Any) -> str:
    """`Level` and `TEST CASES` become `level` and `test_cases`; `testCases` is meant as it is."""
    name = str(name).strip()
    return name if re.search("[a-z][A-Z]", name) else fold(name)


def _text(value: Any) -> Any:
    """A number as a person would write it, so that the format it was stored in leaves no trace."""
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return (
            str(int(float(value)))
            if isinstance(value, float) and value.is_integer()
            else str(value)
        )
    return value.strip() if isinstance(value, str) else value


def _target(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping):
        return value[0].get("content")
    return None if _blank(value) else value if isinstance(value, str) else _text(value)


def _pair(cells: Mapping[str, Any], row: Row) -> tuple[dict[str, str], Prompt | None]:
    """The texts of a row's preference, and the messages before them if both sides give those."""
    if len(cells) < len(SIDES) or all(map(_blank, cells.values())):
        return {}, None
    texts, before = {}, []
    for side, cell in cells.items():
        if _blank(cell) or cell == []:
            raise UserError(f"{row.where}: `{side}` is empty.")
        try:
            said, reply = _prompt(cell, row)
        except UserError as error:
            raise UserError(f"{error} It is the column `{side}`.") from None
        if isinstance(said, str):
            said, reply = [], cell if isinstance(cell, str) else _text(cell)
        elif reply is None and [message["role"] for message in said] == ["assistant"]:
            said, reply = [], said[0]["content"]
        if reply is None:
            raise UserError(f"{row.where}: `{side}` must end with the assistant's message.")
        texts[side] = reply
        before.append(said)
    if before[0] != before[1]:
        raise UserError(f"{row.where}: `chosen` and `rejected` differ before their last message.")
    return texts, before[0] or None


def _prompt(value: Any, row: Row) -> tuple[Prompt, str | None]:
    """The prompt, and the assistant's reply if the messages end with one."""
    if _blank(value) or value == []:
        raise UserError(f"{row.where}: the prompt is empty.")
    if isinstance(value, str) and re.match(r"""\s*\[\s*\{\s*["'](role|content)["']""", value):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise UserError(
                f"{row.where}: the chat messages are not valid JSON ({error})."
            ) from None
    if isinstance(value, str | numbers.Real):
        return str(value), None
    if not isinstance(value, list) or not all(
        isinstance(m, Mapping) and all(isinstance(m.get(k), str) for k in ("role", "content"))
        for m in value
    ):
        raise UserError(
            f"{row.where}: a prompt is text, or a list of messages that each have a text `role` "
            f"and `content`. This one is {value!r:.100}."
        )
    messages = [{k: v for k, v in sorted(m.items()) if v is not None} for m in value]
    if len(messages) > 1 and messages[-1]["role"] == "assistant":
        return messages[:-1], messages[-1]["content"]
    return messages, None
