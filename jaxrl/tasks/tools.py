"""Built-in tools. A tool is a typed function, and its docstring is what the model is told."""

import ast
import collections
import functools
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from jaxrl.data import tables
from jaxrl.errors import UserError
from jaxrl.run import files
from jaxrl.run.options import FilePath
from jaxrl.run.parts import Count

__all__ = ["calculator", "search"]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LONGEST, _MOST_BITS = 500, 2000  # no expression within these takes long
_TEXTS = ("text", "contents", "content", "passage")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b


def calculator(expression: str) -> str:
    """Works out arithmetic, such as (3 + 4.5) * 2 ** 3. It knows + - * / // % and **."""
    if len(expression) > _LONGEST:
        raise ValueError(f"the expression is longer than {_LONGEST} characters")
    try:
        value = _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except SyntaxError:
        raise ValueError("that is not arithmetic") from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    return str(value.numerator) if value.denominator == 1 else f"{float(value):.12g}"


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(number) if type(number) in (int, float):
            return Fraction(str(number))  # so that 0.1 + 0.2 is 0.3
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            a, b = _value(left), _value(right)
            if _bits(a) * (abs(b) if isinstance(sign, ast.Pow) else 1) > _MOST_BITS:
                raise ValueError("the result is too large")
            if isinstance(value := _OPERATORS[type(sign)](a, b), complex):
                raise ValueError("the result is not a real number")
            return Fraction(value)
    raise ValueError("only numbers, brackets and + - * / // % ** are allowed")


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def search(query: str, *, path: FilePath, results: Count = 3, max_chars: Count = 500) -> str:
    """Finds the passages that best match the words of the query."""
    passages, index = _corpus(path)
    scores = np.zeros(len(passages))
    for word in sorted(set(_words(query)) & index.keys()):
        scores[index[word][0]] += index[word][1]
    best = [place for place in np.argsort(-scores, kind="stable")[:results] if scores[place] > 0]
    return "\n\n".join(passages[place][:max_chars] for place in best) or "Nothing matches."


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


@functools.cache
def _corpus(path: str) -> tuple[list[str], dict[str, tuple[np.ndarray, np.ndarray]]]:
    """The passages, and for each word those that have it and its BM25 score in each."""
    passages = []
    for row in tables.read_rows(files.on_disk(path), header=_TEXTS):
        cells = {tables.fold(name): cell for name, cell in row.cells.items()}
        if (column := next((name for name in _TEXTS if name in cells), None)) is None:
            raise UserError(f"{row.where}: a corpus needs a column `text`, not {list(row.cells)}.")
        if cells[column] not in (None, ""):
            title = f"{cells['title']}: " if cells.get("title") else ""
            passages.append(f"{title}{cells[column]}")
    counts = [collections.Counter(_words(passage)) for passage in passages]
    if not (lengths := np.array([count.total() for count in counts])).any():
        raise UserError(f"{path} has no passages to search.")
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
    postings = collections.defaultdict(list)
    for place, count in enumerate(counts):
        for word, times in count.items():
            postings[word].append((place, times))
    index = {}
    for word, pairs in postings.items():
        places, often = np.array(pairs).T
        rarity = math.log(1 + (len(passages) - len(pairs) + 0.5) / (len(pairs) + 0.5))
        index[word] = places, rarity * often * (_SATURATION + 1) / (often + damping[places])
    return passages, index


search.prepare = lambda *, path, **others: _corpus(path)  # type: ignore[attr-defined]
