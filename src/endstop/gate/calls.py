"""The record of one tool call."""

from dataclasses import dataclass, field

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.results import ToolResult


@dataclass(eq=False, slots=True)
class CallRecord:
    """One tool call. `step` is the number of model calls before it, and `owner` the `Gate` that admitted it, if any."""

    proposed: ev.Proposed
    args: dict[str, Json]
    turn: int
    step: int
    verdicts: tuple[ev.Judged, ...] = ()
    screened: int | None = None  # how many calls had finished when the guards passed these arguments on to a person
    edit: ev.Bound | None = None
    predicted: ev.Predicted | None = None
    admitted: ev.Admitted | None = None
    admitted_at: int = 0
    owner: str = ""
    result: ToolResult | None = None
    by_policy: bool = False
    doubted: bool = False  # its caller may never have learnt what became of it
    predictions: int = 0
    id: str = field(init=False)
    tool: str = field(init=False)
    actor: str = field(init=False)

    def __post_init__(self) -> None:
        self.id, self.tool, self.actor = self.proposed.id, self.proposed.tool, self.proposed.actor

    @property
    def wrote(self) -> bool:
        return bool(self.result and self.result.happened and self.admitted and self.admitted.effect != "read")
