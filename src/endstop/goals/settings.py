"""What a BDI pattern is made of, checked once."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from endstop.core.budget import Budget
from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.goals.beliefs import Evidence, Percept
from endstop.goals.intentions import (
    COMMITMENTS,
    Action,
    Filter,
    Monitor,
    Planner,
)
from endstop.goals.manager import GoalManager, Request
from endstop.goals.planning import PROMPTS
from endstop.goals.reflexes import Reflex
from endstop.goals.waiting import is_number
from endstop.kernel.run import Run
from endstop.patterns.prompts import Wording, at_least


@dataclass(frozen=True, eq=False)
class BDISettings:
    """The fields of `BDI`, which describes them."""

    manager: GoalManager
    _: KW_ONLY
    perceive: Callable[[Run], Awaitable[Iterable[Percept | Request]]] | None = None
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    reflexes: Sequence[Reflex] = ()
    planner: Planner | None = None
    filters: Sequence[Filter] = ()
    monitors: Sequence[Monitor] = ()
    commitment: Literal["blind", "single_minded", "open_minded"] = "open_minded"
    reconsiderations: int = 3
    deliberation: Budget | None = None
    escalate: Callable[[Run, str, str], Awaitable[object]] | None = None
    executor: str | None = None
    cycles: int = 200
    prompts: Wording = None
    stop: Callable[[Action, Json], Action | None] | None = None
    poll: float | None = None
    settle: float = 1
    max_wait: float = 3600

    def __post_init__(self) -> None:
        at_least(0, reconsiderations=self.reconsiderations)
        at_least(1, cycles=self.cycles)
        PROMPTS.replaced(self.prompts)
        if not all(is_number(each) and each >= 0 for each in (self.settle, self.max_wait)):
            raise UsageError(
                f"`settle` and `max_wait` are seconds from 0 up, not {self.settle!r} and {self.max_wait!r}."
            )
        if self.poll is not None and not (is_number(self.poll) and self.poll > 0):
            raise UsageError(f"`poll` is {self.poll!r}. Give a number of seconds above 0, or None.")
        if self.commitment not in COMMITMENTS:
            raise UsageError(f"There is no commitment {self.commitment!r}. {suggestion(self.commitment, COMMITMENTS)}")
        for reflex in self.reflexes:
            if reflex.goal and reflex.goal not in self.manager.kinds:
                advice = suggestion(reflex.goal, self.manager.kinds)
                raise UsageError(f"The reflex {reflex.name} raises no known goal {reflex.goal!r}. {advice}")
