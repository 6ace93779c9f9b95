"""What happened in a trial, read from its journal, and the label that is written back there."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.outcome import ANSWERED
from endstop.core.results import ToolResult
from endstop.journal.store import Store
from endstop.runtime.engine.log import Log

TOPIC = "evaluation"


@dataclass
class Exchange:
    """One turn. `answer` is `None` if the turn ended without one."""

    user: str
    answer: Json = None


@dataclass
class MadeCall:
    """A tool call, with the arguments that the gate judged. `denied_by` names the policy's rules that denied it.

    In shadow mode those are the rules that would have. `result` is `None` if the run ended first.
    """

    tool: str
    args: dict[str, Json]
    turn: int
    result: ToolResult | None = None
    is_write: bool = False
    denied_by: tuple[str, ...] = ()

    @property
    def happened(self) -> bool:
        return bool(self.result and self.result.happened)


@dataclass
class Episode:
    """A trial's turns, and the calls of every agent and role in it, in the order in which they were proposed."""

    turns: list[Exchange] = field(default_factory=list)
    calls: list[MadeCall] = field(default_factory=list)


def episode_of(entries: Iterable[ev.Entry]) -> Episode:
    turns: list[Exchange] = []
    calls: dict[str, MadeCall] = {}
    finishing, answer = set(), None
    for _, _, event in entries:
        match event:
            case ev.Said():
                turns.append(Exchange(event.message.text))
            case ev.Requested(effect="Finish"):
                finishing.add(event.id)
            case ev.Completed(value=dict(checked)) if event.id in finishing and not checked.get("objection"):
                answer = checked.get("value")
            case ev.Stopped() if event.why in ANSWERED:
                turns[-1].answer = answer
            case ev.Proposed():
                calls[event.id] = MadeCall(event.tool, event.args, len(turns))
            case ev.Bound() if event.id in calls:
                calls[event.id].args = event.args
            case ev.Admitted() if event.id in calls:  # what an inline tool writes, it writes by calls of its own
                calls[event.id].is_write = event.effect != "read" and not event.inline
            case ev.Shadowed(decision="deny") if event.id in calls:
                calls[event.id].denied_by += event.rules
            case ev.Returned() if made := calls.get(event.id):
                made.result = event.result
                made.denied_by += (event.result.rules or (made.tool,)) if event.by_policy else ()
    return Episode(turns, list(calls.values()))


def label(store: Store, run_id: str, task: str, passed: bool | None) -> None:
    """Journal a finished trial's outcome, where `diagnose` and `audit` find it. Replay passes over the note."""
    data: Json = {"version": 1, "task": task, "passed": passed}
    if (release := store.try_lock(run_id)) is None:  # another evaluation has it, and labels it
        return
    try:
        log, events = Log(store, run_id), list[ev.Event]()
        log.locks.append(release)
        log.listener = lambda entry: events.append(entry.event)
        log.load()
        if events[-1] != (note := ev.Noted("g-label", TOPIC, data)):
            log.append(note)
            log.flush()
        if log.failure:
            raise log.failure
    finally:
        release()
