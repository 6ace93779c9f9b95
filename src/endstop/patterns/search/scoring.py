"""Reads scores from a user's function and from a model's words."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from endstop.core.errors import UsageError
from endstop.kernel.run import Run

T = TypeVar("T")
Score = float | tuple[float, str] | None
Scorer = Callable[[Run, str, T], Score | Awaitable[Score]]

_WORD = re.compile(r"[\w'’]+")
_PLEASANTRY = re.compile(r"^\s*sure(?:[,!]| thing)(?=.*\w)", re.DOTALL)  # how a chat model begins, and no verdict
_OPENING = re.compile(r"\W*(\w+)[*_\"'` ]*[-.,:;!(\n–—]")  # set apart, unlike that of "Correct would be 5"
_NEGATIONS = ("not", "n't", "n’t", "never")


async def scored_by(scorer: Scorer[T] | None, run: Run, task: str, subject: T) -> tuple[float, str] | None:
    """The score and the feedback, or `None` if it is left to the model."""
    given = scorer(run, task, subject) if scorer else None
    result = await given if inspect.isawaitable(given) else given
    if result is None:
        return None
    value, feedback = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
    if not (isinstance(value, int | float) and 0 <= value <= 1 and isinstance(feedback, str)):
        raise UsageError(
            f"{getattr(scorer, '__name__', 'The scoring function')} gave {result!r:.80}. Give a bool, a number from "
            "0 to 1, one of those and some feedback as a pair, or None to let the model judge."
        )
    return float(value), feedback


def label_value(reply: str, labels: Mapping[str, float]) -> float:
    """The value of the label that ends the reply, or else begins it. With neither, or a negated one, it is 0."""
    words = _WORD.findall(text := _PLEASANTRY.sub("", reply.lower()))
    if words and words[-1] in labels:
        return 0 if any(word.endswith(_NEGATIONS) for word in words[-3:-1]) else labels[words[-1]]
    opening = _OPENING.match(text)
    return labels.get(opening[1], 0) if opening else 0
