"""A protocol is a table of edges. A message that fits no row of the current phase is never delivered.

- The conversation starts in the first row's phase.
- Every sender that has an open row in the phase speaks. They do so at once, so none sees what the others say in it.
- Of the rows that they chose, the one that comes first in the table decides the next phase.
  If that row is `parallel`, the next phases of all the parallel rows that were chosen run at once.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass

from endstop.core.errors import UsageError, suggestion
from endstop.patterns.prompts import at_least

ALL = "all"
USER = "user"
END = "end"
OVERSIGHT = "oversight"  # the sender of what the engine says for the supervisor


@dataclass(frozen=True)
class Edge:
    """One permitted message.

    In `phase`, `sender` may send the speech act `act` to a role, `ALL` or `USER`. The next phase is `then`.

    - `hint`: tells the sender what the act is for.
    - `limit`: the most messages on this edge in a conversation or, with `per`, in that many seconds.
    - `picks`: the message's decision is the id of a current message with this act; one by another, unless `own`.
    - `otherwise`: the next phase if the decisions that lead to `END` elect nothing.
    - `evidence`: it must cite a message, a fact or a call of its own that succeeded.
    - `public`: everyone sees it. `blind`: they are not told who sent it.
    - `proposal`: sending the same payload again and again stops the team.
    - `optional`: the phase goes on without this message if its sender fails.
    - `parallel`: one turn may send on several such rows, whose next phases then run at once.
    - `rejects`: the message ends the conversation with no answer, and says why.
    - `prose`: the payload is free text, even if its sender has an output type. So is that of a row with `picks`.
    """

    phase: str
    sender: str
    act: str
    to: str
    then: str
    _: KW_ONLY
    hint: str = ""
    limit: int = 8
    per: float | None = None
    picks: str = ""
    own: bool = True
    otherwise: str = ""
    evidence: bool = False
    public: bool = False
    blind: bool = False
    proposal: bool = False
    optional: bool = False
    parallel: bool = False
    rejects: bool = False
    prose: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(each, str) and each for each in (self.phase, self.sender, self.act, self.to, self.then)):
            raise UsageError(f"An edge's phase, sender, act, to and then are names, as text. Found {self!r}.")
        at_least(1, limit=self.limit)
        if self.per is not None and not (type(self.per) in (int, float) and 0 < self.per < math.inf):
            raise UsageError(f"`per` of {self} is {self.per!r}. Give a number of seconds above 0, or None.")
        if self.parallel and (self.then == END or self.picks or self.evidence):
            raise UsageError(f"The edge {self} is parallel, so it cannot lead to END, pick, or need evidence.")
        if self.rejects and (self.then != END or self.picks):
            raise UsageError(f"The edge {self} rejects, so it must lead to END, and cannot pick.")

    def __str__(self) -> str:
        return f"{self.sender} -{self.act}-> {self.to}"

    @property
    def answers(self) -> bool:
        """Whether the row ends the conversation with an answer."""
        return self.then == END and not self.rejects

    @property
    def move(self) -> str:
        """What a member names to choose this row."""
        return f"{self.act}:{self.to}"


def check_table(edges: Sequence[Edge], roles: Collection[str]) -> None:
    if not edges or not all(isinstance(edge, Edge) for edge in edges):
        raise UsageError("A team's protocol is a list of one Edge or more.")
    phases, acts, rows = {edge.phase for edge in edges}, {edge.act for edge in edges}, set()
    if END in phases:
        raise UsageError(f"No edge can be in the phase {END!r}, which ends the conversation. Rename that phase.")
    for edge in edges:
        for field, known in (
            ("sender", roles),
            ("to", [*roles, ALL, USER]),
            ("then", [*phases, END]),
            ("otherwise", phases),
            ("picks", acts),
        ):
            if (name := getattr(edge, field)) and name not in known:
                raise UsageError(f"`{field}` of the edge {edge} is {name!r}. {suggestion(name, known)}")
        if (row := (edge.phase, edge.sender, edge.move)) in rows:
            raise UsageError(f"The edge {edge} is in the phase {edge.phase!r} twice. Remove one.")
        rows.add(row)
        if edge.answers and not edge.picks and len({it.sender for it in edges if it.phase == edge.phase}) > 1:
            raise UsageError(f"Several roles speak in {edge.phase!r}, so {edge} needs `picks` to settle on one answer.")
    reached = {edges[0].phase}
    while more := {name for edge in edges if edge.phase in reached for name in (edge.then, edge.otherwise)} - reached:
        reached |= more
    if END not in reached:
        raise UsageError(f"No path leads from the phase {edges[0].phase!r} to END. Give an edge then=END.")
