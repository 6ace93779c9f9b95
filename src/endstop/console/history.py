"""A run as the console reads it: its ledger with the inbox taken in, and an index of its events.

Each event is read and indexed once, and the index lasts as long as the runtime's reader keeps the run. So after the
first look, a page or a decision costs the same however long the run is.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from endstop.console.policy_state import PolicyState
from endstop.console.timeline import Timeline
from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Approve, Reject
from endstop.core.errors import PolicyError
from endstop.core.outcome import Pending, Why
from endstop.gate.approvals import decisions_of
from endstop.gate.ledger import Ledger
from endstop.journal import Store
from endstop.journal.halts import halt_of
from endstop.runtime.engine.log import Log
from endstop.runtime.runs import Runs
from endstop.runtime.stored_names import policy_of


class EventIndex:
    """The listener of one run's log. `timeline` and `states` follow it only when a page asks for them."""

    def __init__(self) -> None:
        self.entries: list[ev.Entry] = []
        self.effects = defaultdict[str, list[ev.Entry]](list)  # how each began, was changed, asked about and decided
        self.asked: dict[str, ev.Entry] = {}  # by pending id
        self.asked_under: dict[str, str] = {}  # the policy's digest when a person was last asked, by effect
        self.heard: list[ev.Entry] = []
        self.answers: dict[int, Json] = {}  # each final answer that stood, by the number of its event
        self.timeline = Timeline()
        self.states: dict[str, PolicyState] = {}  # by the policy's digest
        self._finishes, self._policy = set[str](), ""

    def __call__(self, entry: ev.Entry) -> None:
        self.entries.append(entry)
        match event := entry.event:
            case ev.Opened() | ev.Resumed() if event.versions:
                self._policy = event.versions.policy
            case ev.Requested(effect="Finish"):
                self._finishes.add(event.id)
            case ev.Completed() if event.id in self._finishes and not (event.value or {}).get("objection"):
                self.answers[entry.seq] = (event.value or {}).get("value")
            case ev.Proposed() | ev.Requested() | ev.Bound():
                self.effects[event.id].append(entry)
            case ev.Awaiting():
                self.effects[event.id].append(entry)
                self.asked[event.pending], self.asked_under[event.id] = entry, self._policy
            case ev.Admitted() | ev.Doubted():
                self.asked[f"d{entry.seq}"] = entry
            case ev.Heard():
                self.heard.append(entry)
        if isinstance(event, ev.Decided) and (origin := self.origin(event.pending)):
            self.effects[origin[1]].append(entry)

    def origin(self, pending_id: str) -> tuple[ev.Entry, str] | None:
        """The event that made something wait, now or in the past, and the id of its effect."""
        entry = self.asked.get(pending_id)
        return entry and (entry, getattr(entry.event, "id", ""))


@dataclass(frozen=True)
class History:
    """A run's ledger and the index of its events.

    `unread` are the decisions and cancellations that the run's owner has yet to journal.
    """

    log: Log
    live: bool
    unread: tuple[ev.Event, ...]
    index: EventIndex

    @property
    def ledger(self) -> Ledger:
        return self.log.ledger

    @property
    def pending(self) -> tuple[Pending, ...]:
        return self.ledger.pending(live=self.live)

    def timeline(self) -> Timeline:
        index, state = self.index, self.policy_state()
        index.timeline.catch_up(index.entries, index.answers, state.policy if state else None)
        return index.timeline

    def policy_state(self, digest: str | None = None) -> PolicyState | None:
        """The run under its last policy, or under that of this `digest`, if the journal has the text."""
        states, digest = self.index.states, self.ledger.versions.policy if digest is None else digest
        with suppress(PolicyError):  # a stored text that this version cannot load
            if digest not in states and (policy := policy_of(self.log.store, digest)):
                states[digest] = PolicyState(self.ledger.run_id, policy)
        if state := states.get(digest):
            state.catch_up(self.index.entries)
        return state

    def standing(self, call_id: str) -> str:
        """Where a call stands that has neither started nor been denied, if no person is still to decide it.

        That is `approved`, `rejected`, `held` by a halt or `withdrawn`, and otherwise "".
        """
        ledger, store = self.ledger, self.log.store
        if (call := ledger.calls.get(call_id)) is None or call.admitted or call.stored:
            return ""
        if call_id not in ledger.open or not ledger.may_go_on(call_id):
            return "withdrawn"
        decisions = decisions_of(ledger.asks.get(call_id, {})).values()
        if any(isinstance(each, Reject) for each in decisions):
            return "rejected"
        if not all(isinstance(each, Approve) for each in decisions):
            return ""
        if not decisions and ledger.stopped and ledger.stopped.why is not Why.WRITES_HALTED:
            return ""  # something else stopped it first, such as the budget
        policy = store.policies.get(ledger.versions.policy)
        return "held" if halt_of(store, policy.name if policy else "", call.tool) else "approved" if decisions else ""


class IndexedRuns(Runs):
    """`Runs` that index the events of each run that they read."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._reader.listener = EventIndex

    @contextmanager
    def history(self, run_id: str) -> Iterator[History]:
        """Open a run's history.

        It holds only until the block ends, and others who read this run wait for that. Open no run inside.
        """
        with self._reader.open(run_id) as run:
            assert isinstance(run.log.listener, EventIndex)
            yield History(run.log, run.live, run.unread, run.log.listener)


class Version(NamedTuple):
    """A run's version.

    Changes whenever a run's history does, and is cheap to ask for. `status` is "" if there is no such run.
    """

    status: str
    seq: int
    note: int
    live: bool


def version_of(store: Store, run_id: str) -> Version:
    summary, rows = store.summary(run_id), store.last(run_id)
    status = summary.status if summary else ""
    return Version(status, rows[-1].seq if rows else 0, store.last_note(run_id), store.is_locked(run_id))
