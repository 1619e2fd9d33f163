"""Finds the final answer in a completion, and compares it with the right one."""

import logging
import re
from collections.abc import Sequence
from fractions import Fraction

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?"
_CURRENCY = "[$€£¥]"
# A minus sign that follows a word, digit or bracket is a subtraction or a hyphen.
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])-)?{_CURRENCY}?(?<![A-Za-z\d])"
    rf"(?P<top>{_DECIMAL})(?:/(?P<bottom>{_DECIMAL}))?"
)
_SCALES = "hundred|thousand|million|billion|trillion|pi|squared|cubed"
_WORD = rf"\s+(?!(?:{_SCALES}|or|[abcinxyz])\b)[^\W\d]+(?:/[^\W\d]+)?"
_UNITS = re.compile(rf"\s*(?:%|°|{_CURRENCY})?(?:{_WORD})*", re.I)
_UNFINISHED_SUM = re.compile(r"\d\)?\s*([-+*]|\\times|\\cdot|\\div)\s*\(?-?(?!10\^)\d[^=]*$")
_STATED = re.compile(r"(?:\banswer(?:\s+is\b:?|\**\s*:)|(?-i:^A:))\s*(.+)", re.I | re.M)
_SYMBOLIC = re.compile(
    r"[\\^=+*()\[\]<>√π]|\b\d+[a-z]\b|\b[a-z]\s*[-/]\s*\w\b|\b\d+\s*[-/]\s*[a-z]\b|\d, *-?\d"
)


def extract_answer(text: str) -> str | None:
    """The last answer marked by `<answer>` tags, `\\boxed{}` or `####`, in that order, or None."""
    text = text.rpartition("</think>")[2]
    before, closed, _ = text.rpartition("</answer>")
    if closed and "<answer>" in before:
        tagged = before.rpartition("<answer>")[2].strip()
        return _boxed(tagged) or tagged
    if (boxed := _boxed(text)) is not None:
        return boxed
    if "####" in text:
        line, _, rest = text.rpartition("####")[2].strip().partition("\n")
        if line and (not rest or _value(line) is not None):  # otherwise a Markdown heading
            return line.strip()
    return None


def final_answer(text: str) -> str:
    """The marked answer, or else the last number, what follows "answer is", or the whole text."""
    return _plain(extract_answer(text) or _last_number(text) or _stated(text) or text)


def check_answer(completion: str, answer: str | float | Sequence[str | float]) -> bool:
    """Whether a completion's final answer is `answer`, or any of a list of answers.

    The final answer is the marked one (see `extract_answer`). Failing that it is the last number
    if `answer` is a number, and otherwise what follows "answer is", or else the whole text.
    `answer` may itself be a worked solution. Numbers are compared exactly, words without regard to
    case, and formulas by math-verify, which has no time limit outside a reward worker.
    """
    if isinstance(answer, list | tuple):
        return any(check_answer(completion, one) for one in answer)
    truth = _truth(str(answer))
    completion = completion.rpartition("</think>")[2]
    marked = extract_answer(completion)
    if (wanted := _value(truth)) is not None:
        return _is_number(_last_number(completion) if marked is None else marked, truth, wanted)
    given = (_stated(completion) or completion) if marked is None else marked
    if _plain(given).casefold() == _plain(truth).casefold():
        return bool(_plain(truth))
    if "," in truth and not re.search(r"[(\[]|\\\{|\{[^{}]*,", truth):  # a list, and not a set
        items, expected = (_plain(text).strip("[]()").split(",") for text in (given, truth))
        if len(expected) > 1:
            boxed = (rf"\boxed{{{item}}}" for item in items)
            return len(items) == len(expected) and all(map(check_answer, boxed, expected))
    return bool(_SYMBOLIC.search(truth)) and _same_maths(given, truth)


def _is_number(given: str | None, truth: str, wanted: Fraction) -> bool:
    if not given or _UNFINISHED_SUM.search(given):  # or restating the question would answer it
        return False
    if (value := _value(given)) is None:
        return bool(_SYMBOLIC.search(given)) and _same_maths(given, _plain(truth))
    said, due = (re.findall(r"(?<= )[^\W\d]+", _plain(text).casefold()) for text in (given, truth))
    same_unit = any(word.startswith(due[0]) or due[0].startswith(word) for word in said if due)
    return _same_number(value, wanted) and (same_unit or not said or not due)


def gives_answer(completion: str, answer: object) -> bool:
    """Whether there is anything to compare, right or wrong: a marked answer, or a due number."""
    if extract_answer(completion) is not None or _stated(completion):
        return True
    numeric = _value(_truth(str(answer))) is not None
    return bool(_last_number(completion) if numeric else completion.strip())


def is_number(text: str) -> bool:
    return _value(text) is not None


def _truth(answer: str) -> str:
    """The final answer of a reference, which may be a worked solution."""
    if (marked := extract_answer(answer) or _stated(answer)) is not None:
        return marked
    is_prose = len(re.findall(r"(?<![\\\w])[A-Za-z]{2,}\b", answer)) >= 4
    return (is_prose and "=" in answer and _last_number(answer)) or answer


def _boxed(text: str) -> str | None:
    openings = list(re.finditer(r"\\(?:boxed|fbox)\s*\{", text))
    if not openings:
        return None
    start, depth = openings[-1].end(), 1
    for brace in re.finditer(r"(?<!\\)[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[start : start + brace.start()].strip()
    return None


def _stated(text: str) -> str | None:
    found = _STATED.findall(text)
    return found[-1].strip() if found else None


def _last_number(text: str) -> str | None:
    """The last number, with the whole formula around it if it is only a piece of one."""
    text = _tidy(text)
    numbers = list(_NUMBER.finditer(text))
    if not numbers:
        return None
    start, end = numbers[-1].span()
    before, after = text[:start], text[end:]
    if before.endswith(("^", "{", "√", "sqrt(")) or re.match(r"\\(pi|sqrt)|[\^π]|[xyz]\b", after):
        return (before.split(" ")[-1] + text[start:end] + after.split(" ")[0]).strip()
    # In `10:30`, `1 1/2` and `5 million`, the last number is not the value.
    lead = re.search(r"\d+:$" if numbers[-1]["bottom"] is None else r"\d+ $", before[-20:])
    tail = re.match(rf" (?:{_SCALES})\b|(?:{_WORD}){{0,3}}", after.partition("\n")[0], re.I)
    return (lead[0] if lead else "") + text[start:end] + (tail[0] if tail else "")


def _tidy(text: str) -> str:
    """Removes notation that changes no value."""
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"(?<!\d)(?<!\d )\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<=\d)(\\,|[\u00a0\u202f\u2009])(?=\d{3}(?!\d))|\\!|\^\{?\\circ\}?", "", text)
    text = re.sub(r"\\([$%])", r"\1", text)
    text = re.sub(r"[\N{MINUS SIGN}\N{EN DASH}]", "-", text.replace("{,}", ","))
    return re.sub(r"(?<==)\s*- +(?=\d)", " -", text)


def _plain(text: str) -> str:
    """An answer without the quotes, emphasis, maths delimiters and full stop around it."""
    text = re.sub(r"\\[()\[\]]", "", _tidy(text))
    text = " ".join(text.split()).lstrip("*`\"'$ ").rstrip("*`\"'$. ")
    return re.sub(r"^\(([A-Za-z])\)$", r"\1", text)


def _value(text: str) -> Fraction | None:
    """The value of one number with its units, or None."""
    text = _plain(text).removeprefix("+")
    match = _NUMBER.match(text)
    if not match or not _UNITS.fullmatch(text, match.end()):
        return None
    try:
        top, bottom = (Fraction((match[k] or "1").replace(",", "")) for k in ("top", "bottom"))
        return -top / bottom if match["sign"] else top / bottom
    except (ValueError, ZeroDivisionError):  # thousands of digits, or 1/0
        return None


def _same_number(a: Fraction, b: Fraction) -> bool:
    """Exact, but for a float's last digits, and for six digits of a recurring decimal."""
    if a.denominator == b.denominator == 1:
        return a == b
    recurring = [pow(10, x.denominator.bit_length(), x.denominator) != 0 for x in (a, b)]
    rounded = sum(recurring) == 1 and 1 not in (a.denominator, b.denominator)
    return abs(a - b) <= Fraction(5, 10**6 if rounded else 10**15) * max(abs(a), abs(b))


def _same_maths(given: str, truth: str) -> bool:
    import math_verify  # slow to import, and most tasks never get here

    # Its own time limits work only in the main thread, and would turn a hang into a silent False.
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    delimited = (
        t if re.search(r"\$.+\$|\\[(\[]", t) else f"${t.rstrip('. ')}$" for t in (truth, given)
    )
    wanted, found = (math_verify.parse(text, parsing_timeout=None) for text in delimited)
    return bool(math_verify.verify(wanted, found, float_rounding=15, timeout_seconds=None))
