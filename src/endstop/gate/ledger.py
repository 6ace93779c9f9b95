"""All that is known about a run, as a fold over its events. It needs neither the agent nor the policy."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.codec import Json, frozen, jsonable
from endstop.core.decisions import FITTING, Approve, Decision, Reject, Resolve
from endstop.core.messages import Message
from endstop.core.outcome import ANSWERED, Pending, Usage, Why, moment
from endstop.core.transcript import Transcript
from endstop.gate.budgets import ROOT, Meter
from endstop.gate.calls import CallRecord

ASIDE = "g"


def is_aside(id: str) -> bool:
    """Whether an effect is a guard's, and so journalled but not replayed."""
    return id.startswith(ASIDE)


@dataclass
class Ask:
    """A request to a person, and their decision once there is one."""

    event: ev.Awaiting
    decision: Decision | None = None


def standing(calls: list[CallRecord]) -> list[CallRecord]:
    """The writes among `calls`, less compensations and what those were for."""
    handled = {call.proposed.undoes for call in calls}
    return [call for call in calls if call.wrote and call.id not in handled and not call.proposed.undoes]


@dataclass
class OpenWrite:
    """The one call that is no read and has no result. `pending` is the id under which a person can resolve it."""

    call: CallRecord
    pending: str
    doubt: ev.Doubted | None = None
    resolution: Resolve | None = None

    @property
    def why(self) -> Why:
        return Why.HALTED if self.doubt and self.doubt.halted else Why.IN_DOUBT

    @property
    def reason(self) -> str:
        return self.doubt.reason if self.doubt else f"The run was cut off while {self.call.tool} was running."


class Ledger:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.seq = self.at = self.created = self.turn = 0
        self.agent = self.nonce = self.owner = ""
        self.versions = ev.Versions()
        self.context: dict[str, Json] = {}
        self.granted: Budget | None = None  # a budget given at a resume, in place of the agent's
        self.worked = 0.0
        self.meters: dict[str, Meter] = {ROOT: Meter()}
        self.stopped: ev.Stopped | None = None  # while the run rests
        self.stop: ev.Stopped | None = None  # a guard or a person ended this turn
        self.is_listening = True  # the next turn's input is with the guards
        self.open_sagas = 0  # counted by the pattern as it is played, and by no event
        self.degraded = ""  # the tool whose open breaker has made this turn read-only
        self.open: dict[str, tuple[str, ...]] = {}  # effects with no result, and their scopes
        self.asks: dict[str, dict[str, Ask]] = {}  # by open effect, then by role
        self.calls: dict[str, CallRecord] = {}
        self.finished: list[CallRecord] = []
        self.write: OpenWrite | None = None
        self.said: list[Message] = []
        self.call_ids: set[str] = set()
        self.prompts: dict[str, Transcript] = {}
        self._latest: tuple[Transcript, tuple[Message, ...]] = Transcript(), ()
        self._undoing: set[str] = set()
        self._writes: dict[Hashable, CallRecord] = {}
        self._prompt_ids: dict[int, str] = {}
        self._messages: list[Message] = []
        self._positions: dict[int, int] = {}

    def apply(self, entry: ev.Entry) -> None:
        seq, at, event = entry
        if self.seq and not self.stopped and type(event) not in (ev.Resumed, ev.Forked):
            self.worked += (at - self.at) / 1e6
        self.seq, self.at = seq, at
        if fold := _FOLDS.get(type(event)):
            fold(self, event)

    @property
    def usage(self) -> Usage:
        spent = self.meters[ROOT]
        return Usage(
            steps=spent.steps,
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cache_read_tokens=spent.cache_read_tokens,
            cache_write_tokens=spent.cache_write_tokens,
            cost=spent.cost,
            seconds=self.worked,
        )

    @property
    def messages(self) -> Transcript:
        prompt, reply = self._latest
        return prompt + reply

    def pending(self, *, live: bool = False) -> tuple[Pending, ...]:
        """What waits for a person. While the run is `live`, an open write is just running, unless it is marked."""
        found = []
        if (write := self.write) and not write.resolution and (write.doubt or not live):
            tool, args = write.call.tool, jsonable(write.call.args)
            found.append(Pending(self.run_id, write.pending, "doubt", "operator", write.reason, tool, args))
        for id, asks in self.asks.items():
            if not self.may_go_on(id):
                continue
            about = self.calls.get(id)
            tool, args = (about.tool, jsonable(about.args)) if about else ("", {})
            prediction = about.predicted.prediction if about and about.predicted else None
            for asked in (ask.event for ask in asks.values() if not ask.decision):
                kind: Any = "question" if asked.question else "approval"
                expires = None if asked.expires is None else moment(asked.expires)
                found.append(
                    Pending(self.run_id, asked.pending, kind, asked.role, asked.text, tool, args, expires, prediction)
                )
        return tuple(found)

    def may_go_on(self, id: str) -> bool:
        return not self.stop or id in self._undoing

    def accepts(self, note: ev.Event, *, live: bool = False) -> bool:
        """Whether a note from the inbox still applies."""
        if isinstance(note, ev.Cancelled):
            return note.turn == self.turn and not self.stop and not (self.stopped and self.stopped.why in ANSWERED)
        return isinstance(note, ev.Decided) and any(
            each.id == note.pending and isinstance(note.decision, FITTING[each.kind])
            for each in self.pending(live=live)
        )

    def has_signed(self, pending: str, decision: Decision) -> bool:
        """Whether an approval needs another person than one who has already approved the same effect."""
        for asks in self.asks.values() if isinstance(decision, Approve) else ():
            if any(ask.event.pending == pending and ask.event.distinct for ask in asks.values()):
                others = [ask.decision for ask in asks.values() if ask.event.pending != pending]
                signers = [each.by.strip().casefold() for each in others if isinstance(each, Approve)]
                return decision.by.strip().casefold() in signers
        return False

    def last_write(self, tool: str, args: dict[str, Json]) -> CallRecord | None:
        """In a run that a `Gate` keeps, the latest such call that changed the world."""
        return self._writes.get((tool, frozen(args)))

    def refer(self, messages: Transcript) -> tuple[str, tuple[int | Message, ...]]:
        """A prompt as `Prompted` stores it: the longest earlier prompt that it extends, and what it adds."""
        length, base = len(messages), ""
        while length and not (base := self._prompt_ids.get(messages.digest(length), "")):
            length -= 1
        added = tuple([self._positions.get(message.digest, message) for message in messages[length:]])
        return base, added

    def _store(self, message: Message) -> Message:
        self._positions.setdefault(message.digest, len(self._messages))
        self._messages.append(message)
        return message

    def _begin(self, id: str, scopes: tuple[str, ...]) -> None:
        self.open[id] = scopes
        for scope in scopes:
            self.meters.setdefault(scope, Meter(began=self.worked))

    def _meters_of(self, id: str) -> list[Meter]:
        scopes = self.open.get(id)
        return [self.meters[scope] for scope in (ROOT, *scopes)] if scopes else [self.meters[ROOT]]

    def _end(self, event: ev.Replied | ev.Returned | ev.Completed | ev.Refused | ev.Abandoned) -> None:
        self.open.pop(event.id, None)
        self.asks.pop(event.id, None)

    def _opened(self, event: ev.Opened) -> None:
        self.agent, self.nonce, self.owner = event.agent, event.nonce, event.owner
        self.versions, self.context, self.created = event.versions, event.context, self.at

    def _resumed(self, event: ev.Resumed) -> None:
        if event.versions and event.versions.budget != self.versions.budget:
            self.granted = None
        self.versions, self.granted = event.versions or self.versions, event.budget or self.granted
        self.stopped, self.owner, self.is_listening = None, event.owner, event.new_turn

    def _said(self, event: ev.Said) -> None:
        self.turn, self.is_listening = self.turn + 1, False
        self.stop = ev.Stopped(Why.BLOCKED, event.blocked) if event.blocked else None
        self.open, self.asks, self.degraded = {}, {}, ""
        self.said.append(self._store(event.message))

    def _prompted(self, event: ev.Prompted) -> None:
        if event.id not in self.open:  # asking again after a crash or an error is the same step
            self._begin(event.id, event.scopes)
            for meter in self._meters_of(event.id):
                meter.steps += 1
        added = [self._messages[each] if isinstance(each, int) else self._store(each) for each in event.added]
        prompt = self.prompts[event.base] + added if event.base else Transcript(added)
        if (earlier := self.prompts.get(event.id)) and self._prompt_ids.get(earlier.digest()) == event.id:
            del self._prompt_ids[earlier.digest()]
        self.prompts[event.id], self._prompt_ids[prompt.digest()] = prompt, event.id

    def _replied(self, event: ev.Replied) -> None:
        for meter in self._meters_of(event.id):
            meter.charge(event.reply.usage)
        if not is_aside(event.id):
            self._latest = self.prompts[event.id], (event.reply.message,)
        self.call_ids.update([call.id for call in self._store(event.reply.message).calls])
        self._end(event)

    def _proposed(self, event: ev.Proposed) -> None:
        self._begin(event.id, event.scopes)
        if event.undoes:
            self._undoing.add(event.id)
        self.calls[event.id] = CallRecord(event, event.args, self.turn, self.meters[ROOT].steps)

    def _bound(self, event: ev.Bound) -> None:
        call, asks = self.calls[event.id], self.asks.pop(event.id, {})  # an approval is for exact arguments
        call.args, call.screened = event.args, None
        if event.editor:
            call.edit, call.verdicts, call.predicted = event, (), None
            decision = asks[event.editor].decision
            assert isinstance(decision, Approve)
            self.asks[event.id] = {event.editor: Ask(asks[event.editor].event, Approve(decision.by))}

    def _predicted(self, event: ev.Predicted) -> None:
        call = self.calls[event.id]
        if call.predicted:
            self.asks.pop(event.id, None)
        call.predicted, call.predictions = event, call.predictions + 1

    def _retried(self, event: ev.Retried) -> None:
        for meter in self._meters_of(event.id) if event.usage else ():
            meter.charge(event.usage or Usage())

    def _tripped(self, event: ev.Tripped) -> None:
        self.degraded = self.degraded or (event.tool if event.degrade else "")

    def _forked(self, event: ev.Forked) -> None:
        self.asks, self.stop = {}, None

    def _judged(self, event: ev.Judged) -> None:
        if event.stage == "call":
            self.calls[event.id].verdicts += (event,)
        if event.why and event.stage != "input":
            self.stop = self.stop or ev.Stopped(event.why, event.reason)

    def _awaiting(self, event: ev.Awaiting) -> None:
        self.asks.setdefault(event.id, {})[event.role] = Ask(event)
        if call := self.calls.get(event.id):
            call.screened = len(self.finished)

    def _decided(self, event: ev.Decided) -> None:
        if self.write and self.write.pending == event.pending and isinstance(event.decision, Resolve):
            self.write.resolution = event.decision
        decision = event.decision
        if self.has_signed(event.pending, decision):  # the two came at once, so neither could be refused
            decision = Reject(decision.by, "One person cannot approve in two roles.")
        for asks in self.asks.values():
            for ask in asks.values():
                if ask.event.pending == event.pending:
                    ask.decision = decision
                    if call := self.calls.get(ask.event.id):
                        call.screened = None  # like the rules, the guards are asked again at dispatch

    def _admitted(self, event: ev.Admitted) -> None:
        call = self.calls[event.id]
        for meter in self._meters_of(event.id) if not call.admitted else ():
            meter.calls[call.tool] += 1
        call.admitted, call.admitted_at, call.owner = event, self.at, self.owner
        if event.effect != "read" and not event.dry:
            self.write = OpenWrite(call, f"d{self.seq}")

    def _doubted(self, event: ev.Doubted) -> None:
        assert self.write
        pending = f"d{self.seq}" if self.write.resolution else self.write.pending
        self.write = OpenWrite(self.write.call, pending, event)
        self.write.call.doubted = True

    def _released(self, event: ev.Released) -> None:
        self.write = None

    def _returned(self, event: ev.Returned) -> None:
        call = self.calls[event.id]
        call.result, call.by_policy = event.result, event.by_policy
        self.finished.append(call)
        if self.write and self.write.call is call:
            self.write = None
            if self.owner and event.result.happened:
                self._writes[call.tool, frozen(call.args)] = call
        if event.result.call_id:
            self._store(event.result.message)
        self._end(event)

    def _requested(self, event: ev.Requested) -> None:
        if event.undoing:
            self._undoing.add(event.id)
        self._begin(event.id, event.scopes)

    def _cancelled(self, event: ev.Cancelled) -> None:
        self.stop = ev.Stopped(Why.CANCELLED, f"Cancelled by {event.by}." if event.by else "Cancelled.")

    def _stopped(self, event: ev.Stopped) -> None:
        self.stopped = event


_FOLDS: dict[type, Callable[[Ledger, Any], None]] = {
    ev.Opened: Ledger._opened,
    ev.Resumed: Ledger._resumed,
    ev.Said: Ledger._said,
    ev.Prompted: Ledger._prompted,
    ev.Replied: Ledger._replied,
    ev.Proposed: Ledger._proposed,
    ev.Bound: Ledger._bound,
    ev.Predicted: Ledger._predicted,
    ev.Retried: Ledger._retried,
    ev.Tripped: Ledger._tripped,
    ev.Forked: Ledger._forked,
    ev.Judged: Ledger._judged,
    ev.Awaiting: Ledger._awaiting,
    ev.Decided: Ledger._decided,
    ev.Admitted: Ledger._admitted,
    ev.Doubted: Ledger._doubted,
    ev.Released: Ledger._released,
    ev.Returned: Ledger._returned,
    ev.Requested: Ledger._requested,
    ev.Completed: Ledger._end,
    ev.Refused: Ledger._end,
    ev.Abandoned: Ledger._end,
    ev.Cancelled: Ledger._cancelled,
    ev.Stopped: Ledger._stopped,
}
