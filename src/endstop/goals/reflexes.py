"""Reactive rules. They run before any deliberation, ask no model, and go through the gate like any other call."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.goals.beliefs import Beliefs
from endstop.goals.intentions import Action, not_coroutine


@dataclass(frozen=True)
class Reflex:
    """Fires for a subject when `when(value)` becomes true of any fresh report of `fact`, even a disputed one.

    It makes the call `act(subject)`, and then hands up: it raises a `goal` of that kind, and with `escalate` has the
    subject's plans made again or halts for a person. If its call does not go through, it always halts.
    """

    name: str
    fact: str
    when: Callable[[Json], bool]
    _: KW_ONLY
    act: Callable[[str], Action] | None = None
    goal: str | None = None
    escalate: Literal["reconsider", "halt"] | None = None

    def __post_init__(self) -> None:
        if self.escalate not in (None, "reconsider", "halt"):
            raise UsageError(f"The reflex {self.name} cannot escalate by {self.escalate!r}. Give reconsider or halt.")
        if not (self.act or self.goal or self.escalate):
            raise UsageError(f"The reflex {self.name} does nothing. Give it act, goal or escalate.")


class Reflexes:
    """Remembers which conditions already hold, so that each fires once until it has cleared."""

    def __init__(self, reflexes: Sequence[Reflex]) -> None:
        self._reflexes = reflexes
        self._holding: set[tuple[int, str]] = set()

    def firing(self, beliefs: Beliefs) -> Iterable[tuple[Reflex, str]]:
        holding = [
            (index, subject)
            for index, reflex in enumerate(self._reflexes)
            for subject in beliefs.subjects
            if any(
                not_coroutine(f"`when` of {reflex.name}", reflex.when(value))
                for value in beliefs.reports(subject, reflex.fact).values()
            )
        ]
        before, self._holding = self._holding, set(holding)
        return [(self._reflexes[index], subject) for index, subject in holding if (index, subject) not in before]
