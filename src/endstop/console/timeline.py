"""A whole run as a page shows it: all that belongs to a call stands under that call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from endstop.console.history import History
from endstop.core import events as ev
from endstop.core.codec import Json, as_text
from endstop.core.outcome import micros, moment
from endstop.policy.frames import stack_move
from endstop.runtime.timeline import Row, RowReader


@dataclass(frozen=True)
class Window:
    """The rows of one page. `target` is the number of the one that a link leads to."""

    rows: Sequence[Row]
    earlier: int
    later: int
    target: int


def answers_of(entries: Iterable[ev.Entry]) -> dict[int, Json]:
    """Each final answer that stood, under the number of its event."""
    finishes, answers = set(), {}
    for seq, _, event in entries:
        if isinstance(event, ev.Requested) and event.effect == "Finish":
            finishes.add(event.id)
        elif isinstance(event, ev.Completed) and event.id in finishes and not (event.value or {}).get("objection"):
            answers[seq] = (event.value or {}).get("value")
    return answers


def rows_of(history: History, granters: Mapping[int, str] | None = None) -> list[Row]:
    """`granters` names who gave a new budget, by the number of the event that records it."""
    reader, answers, rows, heads = RowReader(), answers_of(history.entries), list[Row](), dict[str, Row]()
    spent: dict[str, str] = {}  # a reply that is only calls has no row, so its cost goes with the first of them
    said = ""
    unread = (ev.Entry(0, 0, note) for note in history.unread)
    for seq, at, event in (*history.entries, *unread):
        row = reader.row(event)
        # A search or a vote may end with something other than the model's last words.
        if seq in answers and as_text(answers[seq]).strip() != said.strip():
            row = Row("model", "│", "Answer", as_text(answers[seq]), "good")
        if row is None:
            continue
        if isinstance(event, ev.Replied) and row.kind == "model" and not row.text:
            spent |= {call.id: row.aside for call in event.reply.calls[:1]}
            continue
        row.seq, row.at, row.changes = seq, moment(at) if seq else None, row.changes or history.changes.get(seq)
        said = "" if row.kind == "user" else row.text if row.kind in ("model", "message") else said
        if not seq:
            row.aside = "not yet taken up by the run"
        elif granters and seq in granters:
            row.aside = f"given by {granters[seq]}"
        elif isinstance(event, ev.Proposed):
            row.aside = spent.pop(event.call_id, "")
        elif isinstance(event, ev.Returned) and event.result.ok:
            _name_result(row, event.result.tool, history)
        elif isinstance(event, ev.Noted) and row.kind == "message":
            _drop_draft(rows, row, event.data)
        if head := heads.get(row.effect):
            head.children.append(row)
            continue
        rows.append(row)
        if isinstance(event, ev.Proposed | ev.Awaiting):
            heads[row.effect] = row
    return rows


def _name_result(row: Row, tool: str, history: History) -> None:
    """A page has no marks, so the label says that the call succeeded."""
    row.label = f"{tool} returned{row.label.removeprefix(tool)}"
    if (policy := history.log.state.policy) and (move := stack_move(policy, tool)):
        row.label, row.text = f"entered the sub-task {tool}" if move > 0 else f"left {tool.removeprefix('leave_')}", ""


def _drop_draft(rows: list[Row], message: Row, note: dict[str, Json]) -> None:
    """A team's message stands for the reply that it was read from, which may be JSON."""
    for at in range(len(rows) - 1, -1, -1) if "cue" in note else ():
        if rows[at].kind == "model" and rows[at].label == note["message"]["role"]:
            message.aside = " · ".join(filter(None, [message.aside, rows.pop(at).aside]))
            return
        if rows[at].kind == "user" or rows[at].label.startswith(f"{note['message']['role']} → "):
            return


def window(rows: Sequence[Row], size: int, *, before: int = 0, after: int = 0, call: str = "", time: int = 0) -> Window:
    """The last rows; those `before` or `after` a row's number; or those around a `call` or a `time` in microseconds."""
    target = None
    if call:
        target = next((at for at, row in enumerate(rows) if row.effect == call), None)
    elif time:
        times = [(micros(it.at), at) for at, row in enumerate(rows) for it in (row, *row.children) if it.at]
        target = min((each for each in times if each[0] >= time), default=(0, None))[1]
    if target is not None:
        first = max(0, min(target - size // 2, len(rows) - size))
    elif after:
        first = sum(0 < row.seq <= after for row in rows)
    else:
        first = (sum(0 < row.seq < before for row in rows) if before else len(rows)) - size
    first, end = max(first, 0), first + size
    return Window(rows[first:end], first, len(rows[end:]), 0 if target is None else rows[target].seq)
