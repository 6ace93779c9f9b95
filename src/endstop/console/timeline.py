"""A run as a page shows it: all that belongs to a call stands under that call."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter

from endstop.core import events as ev
from endstop.core.codec import Json, as_text
from endstop.core.outcome import moment
from endstop.policy import Policy
from endstop.policy.frames import stack_move
from endstop.runtime.timeline import Row, RowReader

Changes = Mapping[int, Mapping[str, str]]  # to the policy's state, by the number of the event

_SEQ = attrgetter("seq")


@dataclass(frozen=True)
class Window:
    """The rows of one page. `target` is the number of the one that a link leads to."""

    rows: Sequence[Row]
    earlier: int
    later: int
    target: int


class Timeline:
    """The rows of one run.

    It grows with its run, so it gives out copies. `unread` are the run's notes that are not journalled yet.
    """

    def __init__(self) -> None:
        self._reader, self._seq = RowReader(), 0
        self._rows: list[Row] = []
        self._heads: dict[str, Row] = {}  # by effect
        self._requests: list[Row] = []
        self._times: list[tuple[int, int]] = []  # of every row, with the number of the one that it stands under
        self._spent: dict[str, str] = {}  # a reply that is only calls has no row, so its cost goes with the first
        self._said = ""

    def catch_up(self, entries: Sequence[ev.Entry], answers: Mapping[int, Json], policy: Policy | None) -> None:
        """Add the rows for those of the run's events that are new."""
        for seq, at, event in entries[self._seq :]:
            self._seq, row = seq, self._reader.row(event)
            # A search or a vote may end with something other than the model's last words.
            if seq in answers and as_text(answers[seq]).strip() != self._said.strip():
                row = Row("model", "│", "Answer", as_text(answers[seq]), "good")
            if row and isinstance(event, ev.Replied) and row.kind == "model" and not row.text:
                self._spent |= {call.id: row.aside for call in event.reply.calls[:1]}
            elif row and (row.label, row.text) != ("user → all", self.request_before(seq)):  # a team repeats its task
                row.seq, row.at = seq, moment(at)
                self._times.append((at, self._add(row, event, policy).seq))

    def window(
        self,
        size: int,
        unread: Iterable[ev.Event],
        changes: Changes,
        *,
        before: int = 0,
        after: int = 0,
        call: str = "",
        time: int = 0,
    ) -> Window:
        """The last rows; those `before` or `after` a row's number; or those around a `call` or `time` (in µs)."""
        rows, target = self._rows, None
        if call in self._heads:
            target = bisect_left(rows, self._heads[call].seq, key=_SEQ)
        elif time and (at := bisect_left(self._times, time, key=itemgetter(0))) < len(self._times):
            target = bisect_left(rows, self._times[at][1], key=_SEQ)
        if target is not None:
            first = max(0, min(target - size // 2, len(rows) - size))
        elif after:
            first = bisect_right(rows, after, key=_SEQ)
        else:
            first = (bisect_left(rows, before, key=_SEQ) if before else len(rows)) - size
        first, end = max(first, 0), first + size
        later = max(len(rows) - end, 0)
        shown = self._copies(rows[first:end], unread, changes, is_end=not later)
        return Window(shown, first, later, 0 if target is None else rows[target].seq)

    def row_of(self, effect: str, unread: Iterable[ev.Event]) -> Row | None:
        """The row of a call or a question, with all that stands under it."""
        head = self._heads.get(effect)
        return head and self._copies([head], unread, {}, is_end=False)[0]

    def request_before(self, seq: int) -> str:
        """The user's last words before this event."""
        at = bisect_left(self._requests, seq, key=_SEQ)
        return self._requests[at - 1].text if at else ""

    def _add(self, row: Row, event: ev.Event, policy: Policy | None) -> Row:
        """Add an event's row. Gives the row that it stands under, or else itself."""
        if row.kind == "user":
            self._said = ""
            self._requests.append(row)
        elif row.kind in ("model", "message"):
            self._said = row.text
        if isinstance(event, ev.Proposed):
            row.aside = self._spent.pop(event.call_id, "")
        elif isinstance(event, ev.Returned) and event.result.ok:
            _name_result(row, event.result.tool, policy)
        elif isinstance(event, ev.Noted) and row.kind == "message":
            _drop_draft(self._rows, row, event.data)
        if head := self._heads.get(row.effect):
            head.children.append(row)
            return head
        self._rows.append(row)
        if isinstance(event, ev.Proposed | ev.Awaiting):
            self._heads[row.effect] = row
        return row

    def _copies(self, rows: Iterable[Row], unread: Iterable[ev.Event], changes: Changes, *, is_end: bool) -> list[Row]:
        def copy(row: Row) -> Row:
            return replace(row, changes=row.changes or changes.get(row.seq), children=[*map(copy, row.children)])

        copies = [*map(copy, rows)]
        for note in filter(None, map(self._reader.row, unread)):
            note.aside = "not yet taken up by the run"
            if note.effect in self._heads:
                for head in (each for each in copies if each.effect == note.effect):
                    head.children.append(note)
            elif is_end:
                copies.append(note)
        return copies


def _name_result(row: Row, tool: str, policy: Policy | None) -> None:
    """Label a call's result. A page has no marks, so the label says that the call succeeded."""
    row.label = f"{tool} returned{row.label.removeprefix(tool)}"
    if policy and (move := stack_move(policy, tool)):
        row.label, row.text = f"entered the sub-task {tool}" if move > 0 else f"left {tool.removeprefix('leave_')}", ""


def _drop_draft(rows: list[Row], message: Row, note: dict[str, Json]) -> None:
    """Drop the reply behind a team's message.

    A team's message stands for the reply that it was read from, which may be JSON. Earlier tries were refused.
    """
    role, is_dropped = note["message"]["role"], False
    for at in range(len(rows) - 1, -1, -1) if "cue" in note else ():
        if (row := rows[at]).kind == "user" or row.label.startswith(f"{role} → "):
            return
        if row.kind == "model" and row.label == role and not is_dropped:
            message.aside, is_dropped = " · ".join(filter(None, [message.aside, rows.pop(at).aside])), True
        elif row.kind == "model" and row.label == role and row.text.startswith("{"):
            row.kind, row.label, row.text, row.tone = "remark", f"a reply of {role} was not used", "", "warn"
