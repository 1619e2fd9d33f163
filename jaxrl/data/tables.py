"""Reads rows from JSONL, JSON, CSV, TSV and Parquet files, as people really save them."""

import codecs
import csv
import functools
import gzip
import io
import itertools
import json
import re
import statistics
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.errors import UserError, import_extra
from jaxrl.run import memory

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark begins the same way
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINES_ABOVE_HEADER = 20
_COPIES = 4  # of a file in memory at once: its bytes, its text twice, and its rows
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


class Row(NamedTuple):
    where: str  # the file and line, for messages
    cells: dict[str, Any]
    delimiter: str | None = None  # set if the cells are text from a spreadsheet


def suffix(path: str | Path) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_rows(
    path: Path, *, header: Collection[str] | None, encoding: str | None = None
) -> Iterator[Row]:
    """The rows of a file, perhaps gzipped. A CSV's header is the first row naming a `header`.

    With none to look for, it is the first that has as many cells as the rows below it.
    """
    kind = suffix(path)
    if not path.is_file():
        raise UserError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    if kind not in SUFFIXES:
        raise UserError(f"{path}: save it as one of {', '.join(SUFFIXES)}.")
    try:
        data = _read(path)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if kind == ".parquet":
        return _parquet(data, path)
    text = _decode(data, encoding, path)
    return _delimited(text, path, header) if kind in (".csv", ".tsv") else _json(text, path)


def _read(path: Path) -> bytes:
    def require(size: int) -> None:
        memory.require(_COPIES * size, f"Reading {path}", "give config.task a part of the file")

    require(path.stat().st_size)
    if not (data := path.read_bytes()).startswith(b"\x1f\x8b"):
        return data
    with gzip.open(io.BytesIO(data)) as file:
        whole = io.BytesIO()
        while whole.write(file.read(2**26)):
            require(whole.tell())
    return whole.getvalue()


def _decode(data: bytes, encoding: str | None, path: Path) -> str:
    if data.startswith(b"PK\x03\x04"):
        raise UserError(f"{path} is a workbook or a zip archive. Save it as CSV.")
    encoding = encoding or next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    advice = "Save it as UTF-8, or set the task's `encoding` (cp1252, for Western Windows)."
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"{path}: there is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not {encoding} text. {advice}") from None
    if "\0" in text[:200]:
        raise UserError(f"{path}, line 1: this looks like UTF-16 with no byte-order mark. {advice}")
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def _json(text: str, path: Path) -> Iterator[Row]:
    """Objects one after another or in a list, which covers both formats under either name."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    position, line, open_lists = 0, 1, 0
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        start = gap.end() if gap else position
        line += text.count("\n", position, start)
        where = f"{path}, line {line}"
        if start == len(text):
            if open_lists:
                raise UserError(f"{where}: the list is never closed. Was the file cut short?")
            return
        if text[start] == ("]" if open_lists else "["):
            position, open_lists = start + 1, 1 - open_lists
            continue
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            noticed = f" at line {error.lineno}, column {error.colno}"
            raise UserError(f"{where}: this is not valid JSON ({error.msg}{noticed}).") from None
        except ValueError as error:
            raise UserError(f"{where}: {error}") from None
        if not isinstance(value, dict):
            raise UserError(f"{where}: expected an object of columns, but found {value!r:.60}.")
        yield from _unwrap(value, where)
        line += text.count("\n", start, position)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {max(entries, key=names.count)!r} stands twice.")
    return entries


def _unwrap(value: dict[str, Any], where: str) -> Iterator[Row]:
    """A row, or the rows of a wrapper such as `{"data": [...]}`."""
    inner = next(iter(value.values())) if len(value) == 1 else None
    if isinstance(inner, list) and all(isinstance(v, dict) and "role" not in v for v in inner):
        yield from (Row(f"{where}, item {number}", v) for number, v in enumerate(inner, 1))
    else:
        yield Row(where, value)


def _delimited(text: str, path: Path, header: Collection[str] | None) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines = io.StringIO(text)
    skipped, delimiter, names = _find_header(lines, path, header or _any_header(text, path))
    if header is None and not names[0]:  # as pandas writes its index
        names[0] = "index"
    lines.seek(0)
    body = itertools.islice(lines, skipped, None)
    # TSV is often written with no quoting at all, so a prompt may simply begin with a quote.
    unquoted = delimiter == "\t" and _has_bare_quotes(text)
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(
        body, delimiter=delimiter, strict=True, skipinitialspace=True, quoting=quoting
    )
    while True:
        where = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise UserError(f"{where}: a quote is not closed properly ({error}).") from None
        if not any(cells) or cells == names:  # joined files repeat their header
            continue
        named = len(names) - next(i for i, name in enumerate(reversed(names)) if name)
        if any(cells[named:]):
            raise UserError(
                f"{where}: this row has more cells than the header's {named}. "
                f"Put quotes around text that contains {delimiter!r}."
            )
        padded = itertools.zip_longest(names, cells, fillvalue="")
        yield Row(where, {name: cell for name, cell in padded if name}, delimiter)


def _has_bare_quotes(tsv: str) -> bool:
    try:
        list(csv.reader(io.StringIO(tsv), delimiter="\t", strict=True, skipinitialspace=True))
    except csv.Error:
        return bool(re.search(r'(?m)(^|\t)"[^"\t\n]*"[^"\t\n]', tsv))
    return False


def _any_header(text: str, path: Path) -> list[str]:
    top = [
        line for line in text.split("\n", _LINES_ABOVE_HEADER)[:-1] or [text] if line.strip(",;\t ")
    ]
    if not top:
        raise UserError(f"{path} is empty.")

    def cells(line: str, delimiter: str) -> list[str]:
        return [cell for cell in next(csv.reader([line], delimiter=delimiter), []) if cell.strip()]

    delimiter = max(";\t|,", key=lambda one: sum(one in line for line in top))
    rows = [cells(line, delimiter) for line in top]
    # One fewer will do after a blank first cell, which is how pandas heads its index.
    usual = statistics.mode(map(len, reversed(rows)))
    fits = (len(row) + (line[0] == delimiter) >= usual for row, line in zip(rows, top, strict=True))
    names = next((r for r in itertools.compress(rows, fits) if not r[0].startswith("#")), rows[0])
    if all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", name.strip()) for name in names):
        raise UserError(f"{path} has no header. Name each column on its first line, in words.")
    return names


def _find_header(
    lines: Iterator[str], path: Path, header: Collection[str]
) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and names. Titles and notes may stand above it."""
    wanted, found = {fold(name) for name in header}, []
    top = list(itertools.islice(lines, _LINES_ABOVE_HEADER))
    delimiters = "\t,;|" if suffix(path) == ".tsv" else ",;\t|"
    for (number, line), delimiter in itertools.product(enumerate(top, 1), delimiters):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = [cell.strip() for cell in cells]
        if wanted & set(map(fold, names)):
            found.append((number, delimiter, names))
    if not found:
        first = next((line.strip() for line in top if line.strip()), "")
        raise UserError(
            f"{path}, line 1: no header names a column {' or '.join(map(repr, header))}. "
            f"The file begins {first!r:.100}. Set the task's `prompt_column` to the right name."
        )
    # A title may be the one word "Problem"; a real header below it has more columns.
    number, delimiter, names = max(found, key=lambda candidate: sum(map(bool, candidate[2])) > 1)
    folded = [fold(name) for name in names if name]
    if len(set(folded)) < len(folded):
        twice = max(folded, key=folded.count)
        raise UserError(f"{path}, line {number}: the column {twice!r} stands twice.")
    return number, delimiter, names


def _parquet(data: bytes, path: Path) -> Iterator[Row]:
    parquet = import_extra("pyarrow.parquet", extra="parquet")
    try:
        table = parquet.ParquetFile(io.BytesIO(data)).read()
        for index, field in enumerate(table.schema):
            if field.type == "float32":  # through text, or 0.1 would become 0.10000000149
                table = table.set_column(
                    index, field.name, table[index].cast("str").cast("float64")
                )
        rows = table.to_pylist()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from error
    return (Row(f"{path}, row {number}", cells) for number, cells in enumerate(rows, 1))
