"""A run as the console reads it: its events, its ledger with the inbox taken in, and each change of policy state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from endstop.core import events as ev
from endstop.core.errors import PolicyError, UsageError
from endstop.core.outcome import Pending
from endstop.gate.ledger import Ledger
from endstop.journal import Store
from endstop.policy import Machine, Policy
from endstop.proof.example_runs import readings
from endstop.runtime.engine.log import Log, no_such_run

MAX_FOLLOWED = 300  # readings; past this, comparing them after every call would cost the square of the run's length


@dataclass
class History:
    """`unread` are the decisions and cancellations that the run's owner has yet to journal.

    `changes` maps an event's number to the readings of the policy's state that it changed. `state` is the last
    reading, and `None` unless the policy that was given accounts for the whole run.
    """

    log: Log
    live: bool = False
    entries: list[ev.Entry] = field(default_factory=list)
    unread: list[ev.Event] = field(default_factory=list)
    changes: dict[int, dict[str, str]] = field(default_factory=dict)
    state: dict[str, str] | None = None

    @property
    def ledger(self) -> Ledger:
        return self.log.ledger

    @property
    def pending(self) -> tuple[Pending, ...]:
        return self.ledger.pending(live=self.live)


class Version(NamedTuple):
    """Changes whenever a run's history does, and is cheap to ask for. `status` is "" if there is no such run."""

    status: str
    seq: int
    notes: int
    live: bool


def read_history(store: Store, run_id: str, policy: Policy | None = None) -> History:
    history = History(log := Log(store, run_id, policy), store.is_locked(run_id))

    def listen(entry: ev.Entry) -> None:
        history.entries.append(entry)
        is_followed = len(history.state or ()) <= MAX_FOLLOWED
        if log.state.machine and is_followed and isinstance(entry.event, ev.Opened | ev.Returned):
            before, history.state = history.state, _own_readings(log.state.machine)
            if before is not None and before != history.state:
                history.changes[entry.seq] = dict(_changed(before, history.state))

    log.listener = listen
    try:
        log.load()
    except (PolicyError, UsageError):
        if policy is None:
            raise
        return read_history(store, run_id)
    finally:
        log.listener = lambda entry: None
    if not log.ledger.seq:
        raise no_such_run(store, run_id)
    history.state = _own_readings(log.state.machine) if log.state.machine else None
    # Asked twice, so that a write which began or ended during the reading does not pass for one in doubt.
    history.live = history.live or store.is_locked(run_id)
    for note in log.notes():
        if log.ledger.accepts(note, live=history.live):
            log.ledger.apply(ev.Entry(log.ledger.seq, log.ledger.at, note))
            history.unread.append(note)
    return history


def _own_readings(machine: Machine) -> dict[str, str]:
    """Shared variables are left out, since a run holds only the part of them that its last call touched."""
    return {name: value for name, value in readings(machine) if name not in machine.policy.shared}


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    return ((name, value) for name, value in after.items() if before.get(name) != value)


def version_of(store: Store, run_id: str) -> Version:
    summary, rows = store.summary(run_id), store.last(run_id)
    status = summary.status if summary else ""
    return Version(status, rows[-1].seq if rows else 0, len(store.inbox(run_id)), store.is_locked(run_id))
