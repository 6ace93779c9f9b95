"""Whether an answer is the expected one. An answer that can be read in several ways is never passed."""

import re
import unicodedata
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from endstop.core.codec import Json, as_text, jsonable, loads
from endstop.core.errors import CodecError, UsageError
from endstop.core.outcome import Outcome
from endstop.core.reply_parsing import UnreadableReply, read_json
from endstop.evaluation.answer_parsing import NUMBER, numbers_in, stated_numbers, stated_texts
from endstop.evaluation.tasks import Task

Scorer = Callable[..., bool | Awaitable[bool]]

_GSM8K = re.compile(r"^#### *\S+\s*\Z", re.MULTILINE)
_ANSWER_KEYS = ("final_answer", "answer", "result")


class Verdict(NamedTuple):
    """The score of one answer. `passed` is `None` where it cannot be told. `reason` says why a trial did not pass."""

    passed: bool | None
    reason: str = ""


PASSED = Verdict(True)


@dataclass(frozen=True)
class ReadyScorer:
    """A built-in scorer.

    Called as any scorer is. `evaluate` asks for its `verdict`, which tells a wrong answer from an unclear one.
    """

    verdict: Callable[[Task, Json], Verdict]

    def __call__(self, task: Task, outcome: Outcome[Any]) -> bool:
        return bool(self.verdict(task, jsonable(outcome.value)).passed)


def _exact(task: Task, answer: Json) -> Verdict:
    """Equal as JSON or, if text is expected, as text but for Markdown, case, spacing and a closing full stop."""
    return _compare(task, answer, stated_texts(answer)[:1] if isinstance(answer, str) else [])


def _contains(task: Task, answer: Json) -> Verdict:
    """The expected words occur in the answer, as whole words."""
    words = re.compile(rf"(?<!\w)(?<!\d[.,]){re.escape(_plain(task.expected))}(?!\w|[.,]\d)")
    texts = [answer, *(stated_texts(answer)[:1] if isinstance(answer, str) else [])]
    return PASSED if any(words.search(_plain(text)) for text in texts) else _wrong(task, answer)


def _number(task: Task, answer: Json) -> Verdict:
    """The number that the answer states equals the last in what is expected."""
    expected = _expected_number(task)
    stated = _stated(answer, set(numbers_in(task.text)) - {expected})
    if stated == {expected}:
        return PASSED
    if len(stated) == 1:
        return Verdict(False, f"Expected {expected}, found {stated.pop()}.")
    if expected not in numbers_in(as_text(answer)):
        return Verdict(False, f"Expected {expected}, found {quote(answer)}.")
    return Verdict(None, f"Expected {expected}, and {quote(answer)} states no one number.")


def _auto(task: Task, answer: Json) -> Verdict:
    """Score with `number` where a number is expected.

    Otherwise `exact`, on the whole reply or on what it gives as its answer.
    """
    if expects_number(task):
        return _number(task, answer)
    verdict = _compare(task, answer, stated_texts(answer) if isinstance(answer, str) else [])
    if not verdict.passed and isinstance(answer, str) and _contains(task, answer).passed:
        return Verdict(None, f"Expected {quote(task.expected)}, which {quote(answer)} mentions among other things.")
    return verdict


auto, exact, contains, number = map(ReadyScorer, (_auto, _exact, _contains, _number))
SCORERS: dict[str, Scorer] = {"auto": auto, "exact": exact, "contains": contains, "number": number}


def expects_number(task: Task) -> bool:
    """Whether a number is expected, even as text, or after GSM8K's `####`."""
    text = task.expected.strip() if isinstance(task.expected, str) else ""
    return bool(_is_number(task.expected) or NUMBER.fullmatch(text) or _GSM8K.search(text))


def check_scorable(label: str, task: Task, score: Scorer) -> None:
    """Raises `UsageError` if a ready scorer would have nothing to compare with."""
    if not isinstance(score, ReadyScorer) or (task.expected is None and task.expects_more):
        return
    if task.expected is None or (score is contains and not _plain(task.expected)):
        raise UsageError(f"Task {label} expects nothing. Give it `expected`, or use your own scorer.")
    if score is number and _expected_number(task) is None:
        raise UsageError(f"Task {label} expects {quote(task.expected)}, which is no number. Use another scorer.")


def same(one: Json, other: Json) -> bool:
    """Whether two values are equal, as by Python's `==` but that true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def quote(value: Json) -> str:
    text = " ".join(as_text(value).split())
    return repr(text if len(text) <= 120 else f"{text[:50]} … {text[-65:]}")


def _compare(task: Task, answer: Json, readings: list[str]) -> Verdict:
    expected = jsonable(task.expected)
    if isinstance(expected, str):
        texts = [_plain(answer), *(_plain(_plain(each).strip("*_\"'“”‘’!")) for each in readings)]
        return PASSED if _plain(expected) in [*texts, *map(_plain, readings)] else _wrong(task, answer)
    values = [] if isinstance(answer, str) else [answer]
    for text in readings:
        with suppress(CodecError, UnreadableReply):
            values.append(read_json(answer) if isinstance(expected, dict | list) else loads(_plain(text)))
    return PASSED if any(same(value, expected) for value in values) else _wrong(task, answer)


def _wrong(task: Task, answer: Json) -> Verdict:
    return Verdict(False, f"Expected {quote(task.expected)}, found {quote(answer)}.")


def _plain(value: Json) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value).casefold()).split()).removesuffix(".")


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _expected_number(task: Task) -> Decimal | None:
    return next(reversed(numbers_in(as_text(task.expected))), None)


def _stated(answer: Json, given: set[Decimal]) -> set[Decimal]:
    """What a typed answer states: its field `answer` or `result`, or else its numeric fields, or else all."""
    if _is_number(answer):
        return {Decimal(str(answer))}
    if isinstance(answer, dict):
        answer = [answer[key] for key in _ANSWER_KEYS if key in answer][:1] or list(answer.values())
    if isinstance(answer, list):
        return set().union(*(_stated(each, given) for each in list(filter(_is_number, answer)) or answer))
    return stated_numbers(answer, given) if isinstance(answer, str) else set()
