"""Whether an answer is the expected one."""

import re
import unicodedata
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

from endstop.core.codec import Json, as_text, jsonable, loads
from endstop.core.errors import CodecError, UsageError
from endstop.core.outcome import Outcome
from endstop.evaluation.tasks import Task

Scorer = Callable[[Task, Outcome[Any]], bool | Awaitable[bool]]

_FRACTION = r"(?<![\d/.,])\d{1,15}/[1-9]\d{0,14}(?![\d/]|[.,]\d)"
_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\w))?"
_NUMBER = re.compile(rf"(?:(?<![\w)])-[$€£]?)?(?:{_FRACTION}|{_DECIMAL})")
_GSM8K = re.compile(r"^#### *\S+\s*\Z", re.MULTILINE)


def exact(task: Task, outcome: Outcome[Any]) -> bool:
    """Equal as JSON or, if text is expected, as text but for case, spacing and a closing full stop."""
    value = jsonable(outcome.value)
    if isinstance(task.expected, str):
        return _plain(value) == _plain(task.expected)
    try:
        value = loads(_plain(value) if isinstance(task.expected, bool) else value) if isinstance(value, str) else value
    except CodecError:
        return False
    return _same(value, jsonable(task.expected))


def contains(task: Task, outcome: Outcome[Any]) -> bool:
    """The expected words occur in the answer, as whole words."""
    words = re.escape(_plain(task.expected))
    return re.search(rf"(?<!\w)(?<!\d[.,]){words}(?!\w|[.,]\d)", _plain(jsonable(outcome.value))) is not None


def number(task: Task, outcome: Outcome[Any]) -> bool:
    """The last number in the answer equals the last in what is expected."""
    found = _last_number(jsonable(outcome.value))
    return found is not None and found == _last_number(task.expected)


def auto(task: Task, outcome: Outcome[Any]) -> bool:
    """`number` where a number is expected, even as text or after GSM8K's `####`. Otherwise `exact`."""
    text = task.expected.strip() if isinstance(task.expected, str) else ""
    is_number = _is_number(task.expected) or _NUMBER.fullmatch(text) or _GSM8K.search(text)
    return (number if is_number else exact)(task, outcome)


SCORERS: dict[str, Scorer] = {"auto": auto, "exact": exact, "contains": contains, "number": number}


def check_scorable(tasks: list[Task], score: Scorer) -> None:
    """Before anything is spent: a ready scorer needs something to compare with."""
    for place, task in enumerate(tasks if score in SCORERS.values() else (), 1):
        if task.expected is None or (score is contains and not _plain(task.expected)):
            raise UsageError(f"Task {task.id or place} expects nothing. Give it `expected`, or use your own scorer.")
        if score is number and _last_number(task.expected) is None:
            found = as_text(task.expected)[:60]
            raise UsageError(f"Task {task.id or place} expects {found!r}, which is no number. Use another scorer.")


def _same(one: Json, other: Json) -> bool:
    """As Python's `==`, but true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _plain(value: Json) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value).casefold()).split()).removesuffix(".")


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _last_number(value: Json) -> Decimal | None:
    if _is_number(value):
        return Decimal(str(value))
    if isinstance(value, dict | list):
        found = map(_last_number, reversed(value.values() if isinstance(value, dict) else value))
        return next((each for each in found if each is not None), None)
    if not (numbers := _NUMBER.findall(re.sub("[−–]", "-", as_text(value)).replace("{,}", ","))):
        return None
    above, _, below = re.sub("[,$€£]", "", numbers[-1]).partition("/")
    return Decimal(above) / Decimal(below) if below else Decimal(above)
