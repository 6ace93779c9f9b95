"""Reads scores from a user's function."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar

from endstop.core.errors import UsageError
from endstop.kernel.run import Run

T = TypeVar("T")
Score = float | tuple[float, str] | None
Scorer = Callable[[Run, str, T], Score | Awaitable[Score]]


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
