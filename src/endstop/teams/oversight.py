"""The part of supervision that is code, and so does not depend on what a model makes of a report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from endstop.core.budget import Budget
from endstop.core.errors import UsageError
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Run
from endstop.patterns.prompts import at_least

if TYPE_CHECKING:
    from endstop.memory import Memory


@dataclass(frozen=True, kw_only=True)
class Oversight:
    """The checks that a team's supervision makes in code. `None` turns a check off.

    - `reports`: each message carries the journalled outcome of every call of its sender's turn.
    - `same_errors`: a tool that gives one role the same error this often halts the team for clarification.
    - `repeats`: the same proposal this often stops the team. `None` also lets it go round at a fixed point.
    - `confidence`: members state theirs, from 0 to 1. A message or a ruling below this is escalated.
    - `person`: who is asked to clarify, and gets escalations. With nobody, or no answer, the turn ends.
    - `deadline`: a budget for each turn of a worker, at the end of which it is pre-empted.
    - `review_every`: after this many calls of a worker, the supervisor's model may pre-empt it.
    - `memory`: where lessons are kept from run to run.
    """

    reports: bool = True
    same_errors: int | None = 3
    repeats: int | None = 3
    confidence: float | None = None
    person: str | None = None
    deadline: Budget | None = None
    review_every: int | None = None
    memory: Memory | None = None

    def __post_init__(self) -> None:
        for name, least in (("same_errors", 1), ("repeats", 2), ("review_every", 1)):
            if (value := getattr(self, name)) is not None:
                at_least(least, **{name: value})
        if self.confidence is not None and not (type(self.confidence) in (int, float) and 0 <= self.confidence <= 1):
            raise UsageError(f"`confidence` is {self.confidence!r}. Give a number from 0 to 1, or None.")
        if not isinstance(self.deadline, Budget | None):
            raise UsageError(f"`deadline` is {self.deadline!r}. Give a budget, such as Budget(seconds=60).")

    def doubts(self, confidence: float | None) -> bool:
        return confidence is not None and self.confidence is not None and confidence < self.confidence

    async def consult(self, run: Run, why: Why, question: str) -> str:
        answer = await run.question(question, role=self.person) if self.person else None
        if answer is None:
            raise Stop(why, question)
        return answer
