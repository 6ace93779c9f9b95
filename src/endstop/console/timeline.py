"""A run's events as the rows that a person reads."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from endstop.console.history import History
from endstop.core import events as ev
from endstop.core.codec import Json, dumps
from endstop.core.decisions import Answer, Approve, Decision, Reject
from endstop.core.messages import Image
from endstop.core.outcome import Usage, Why, moment
from endstop.gate.ledger import is_aside
from endstop.policy.frames import stack_move

_CALM = (Why.SLEEPING, Why.CANCELLED, "gated", "erased")
_WAITING = (
    Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.INTERRUPTED, Why.HANDED_OFF, Why.DEGRADED, Why.ESCALATED,
    Why.NEEDS_CLARIFICATION,
)  # fmt: skip
_RESULTS = {"ok": ("returned", "good"), "failed": ("failed", "warn"), "denied": ("was denied", "bad")}
_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|[,:]')
_MODES = {"shadow": "The policy is recorded and not enforced.", "dry_run": "No write is performed."}


@dataclass
class Row:
    """`kind` says how `text` is set: as `user` or `model` speech, as `code`, or as a plain `remark`."""

    kind: str
    label: str
    text: str = ""
    tone: str = ""
    aside: str = ""
    seq: int = 0
    at: datetime | None = None
    changes: Mapping[str, str] | None = None


def tone_of(status: str) -> str:
    if status in (Why.DONE, "running", "queued"):
        return "good" if status == Why.DONE else "busy"
    return "calm" if status in _CALM else "warn" if status in _WAITING or status.startswith("budget") else "bad"


def spaced(value: Json) -> str:
    """JSON with exact numbers, and with spaces at which a line can break."""
    return _TOKEN.sub(lambda found: found[1] or f"{found[0]} ", dumps(value))


def _readable(value: Json) -> str:
    return value if isinstance(value, str) else spaced(value)


def call_text(tool: str, args: Mapping[str, Json]) -> str:
    return tool + "(" + ", ".join(f"{name}={spaced(args[name])}" for name in args) + ")"


def answers_of(entries: Iterable[ev.Entry]) -> dict[int, Json]:
    """Each final answer that stood, under the number of its event."""
    finishes, answers = set(), {}
    for seq, _, event in entries:
        if isinstance(event, ev.Requested) and event.effect == "Finish":
            finishes.add(event.id)
        elif isinstance(event, ev.Completed) and event.id in finishes and not (event.value or {}).get("objection"):
            answers[seq] = (event.value or {}).get("value")
    return answers


def rows_of(history: History) -> Iterator[Row]:
    speakers: dict[str, str] = {}
    spent: dict[str, str] = {}  # a reply that is only calls has no row, so its cost goes with the first of them
    answers, last = answers_of(history.entries), ""
    for seq, at, event in history.entries:
        if seq in answers:  # a search or a vote may end with something other than the model's last words
            if (text := _readable(answers[seq])).strip() != last.strip():
                yield Row("model", "Answer", text, "good", seq=seq, at=moment(at))
        elif isinstance(event, ev.Prompted):
            speakers[event.id] = event.actor
        elif isinstance(event, ev.Replied) and event.reply.calls and not event.reply.text:
            spent[event.reply.calls[0].id] = _spent(event.reply.usage)
        elif row := _speech(event, speakers) or _call(event, history) or _person(event) or _remark(event):
            row.seq, row.at, row.changes = seq, moment(at), history.changes.get(seq)
            last = {"model": row.text, "user": ""}.get(row.kind, last)
            row.aside = spent.pop(event.call_id, "") if isinstance(event, ev.Proposed) else row.aside
            yield row
    for note in history.unread:
        if row := _person(note):
            row.aside = "not yet taken up by the run"
            yield row


def _speech(event: ev.Event, speakers: Mapping[str, str]) -> Row | None:
    match event:
        case ev.Said() if event.blocked:
            return Row("remark", "The input was refused", event.blocked, "bad")
        case ev.Said():
            images = sum(isinstance(part, Image) for part in event.message.parts)
            return Row("user", "User", event.message.text, aside=f"images: {images}" if images else "")
        case ev.Heard():
            return Row("user", "User", event.text)
        case ev.Replied(reply=reply) if reply.problem:
            return Row("remark", "A reply was not used", reply.problem, "warn", _spent(reply.usage))
        case ev.Replied(reply=reply) if reply.text or reply.usage.tokens:
            speaker = speakers.get(event.id, ev.ROOT_ACTOR)
            label = "A guard's model" if is_aside(event.id) else "Agent" if speaker == ev.ROOT_ACTOR else speaker
            return Row("model", label, reply.text, aside=_spent(reply.usage))
    return None


def _spent(usage: Usage) -> str:
    tokens = f"{usage.tokens:,} tokens" if usage.tokens else ""
    return f"{tokens} · ${usage.cost:.4f}" if usage.cost else tokens


def _call(event: ev.Event, history: History) -> Row | None:
    if (call := history.ledger.calls.get(getattr(event, "id", ""))) is None:
        return None
    policy = history.log.state.policy
    match event:
        case ev.Proposed():
            label = ("Undoing call" if event.undoes else "Call") + (
                "" if event.actor == ev.ROOT_ACTOR else f" by {event.actor}"
            )
            return Row("code", label, call_text(event.tool, event.args), "busy")
        case ev.Bound():
            label = f"Changed by {event.editor} to" if event.editor else "Runs as"
            return Row("code", label, call_text(call.tool, event.args))
        case ev.Predicted():
            return Row("code", "Simulated effect", _readable(event.prediction))
        case ev.Returned(result=result) if result.ok and policy and (move := stack_move(policy, call.tool)):
            label = f"Entered the sub-task {call.tool}" if move > 0 else f"Left {call.tool.removeprefix('leave_')}"
            return Row("remark", label, tone="good")
        case ev.Returned(result=result):
            verb, tone = _RESULTS.get(result.status, ("happened, and its result is withheld", "warn"))
            aside = "not performed" if call.admitted and call.admitted.dry else ""
            text = _readable(result.value) if result.ok else result.reason
            return Row("code" if result.ok else "remark", f"{call.tool} {verb}", text, tone, aside)
        case ev.Doubted():
            return Row(
                "remark", f"{call.tool} {'halted the run' if event.halted else 'is in doubt'}", event.reason, "bad"
            )
        case ev.Released():
            return Row("remark", f"{call.tool} did not happen, and faces the rules again")
        case ev.Surprised():
            return Row("remark", "The result is not what was simulated", tone="warn")
    return None


def _person(event: ev.Event) -> Row | None:
    match event:
        case ev.Awaiting(question=True):
            return Row("remark", f"Question for {event.role}", event.text, "warn")
        case ev.Awaiting():
            return Row("code", f"Needs the approval of {event.role}", event.text, "warn")
        case ev.Decided():
            return _decision(event.decision)
        case ev.Cancelled():
            return Row("remark", f"Cancelled by {event.by}" if event.by else "Cancelled", tone="bad")
    return None


def _decision(decision: Decision) -> Row:
    by = f" by {decision.by}" if decision.by else ""
    if isinstance(decision, Approve):
        return Row("remark", f"Approved{by}", tone="good")
    if isinstance(decision, Reject):
        return Row("remark", f"Rejected{by}" if by else "The approval expired", decision.reason, "bad")
    if isinstance(decision, Answer):
        return Row("user", f"Answered{by}", decision.text)
    return Row("remark", f"Resolved as {'done' if decision.done else 'not done'}{by}", tone="good")


def _remark(event: ev.Event) -> Row | None:
    match event:
        case ev.Opened(versions=ev.Versions(mode=mode)) if mode in _MODES:
            return Row("remark", f"Mode: {mode}", _MODES[mode], "warn")
        case ev.Resumed(versions=ev.Versions()):
            return Row("remark", "Resumed with a changed agent or policy")
        case ev.Judged():
            return Row("remark", f"The guard {event.guard} says {event.action}", event.reason, "warn")
        case ev.Shadowed():
            return Row("remark", f"The policy would {event.decision}", event.reason, "warn")
        case ev.Retried():
            return Row("remark", "Gave up" if event.wait is None else "Trying again", event.error, "warn")
        case ev.Tripped():
            return Row("remark", f"The circuit breaker of {event.tool} is open", tone="bad")
        case ev.Refused():
            return Row("remark", f"Refused: {event.why}", event.detail, "warn")
        case ev.Forked():
            return Row("remark", f"Forked from run {event.source}")
        case ev.Synced():
            return Row("remark", "Other runs changed the shared state")
        case ev.Completed(value={"objection": str(objection)}) if objection:
            return Row("remark", "The answer was refused", objection, "bad")
        case ev.Noted() if not (isinstance(event.data, dict) and "id" in event.data):  # nodes are drawn instead
            return Row("code", f"Note: {event.topic}", _readable(event.data))
        case ev.Stopped(why=why) if why not in (Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER, Why.IN_DOUBT):
            label = "Done" if why is Why.DONE else f"Stopped: {why.replace('_', ' ')}"
            return Row("remark", label, event.detail, tone_of(why))
    return None
