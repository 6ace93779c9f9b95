"""Reads runs for those who do not own them. A run is folded once, and after that only its new events are."""

import threading
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

from endstop.core import events as ev
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.journal import Store
from endstop.runtime.cache import BYTES_PER_EVENT, RunCache, is_worth_keeping
from endstop.runtime.engine.log import Log, check_run_id, no_such_run, read_note


class RunView(NamedTuple):
    """A run as it will be once its owner has read the inbox. `unread` are the notes that it will take from there."""

    log: Log
    live: bool
    unread: tuple[ev.Event, ...]

    @property
    def ledger(self) -> Ledger:
        return self.log.ledger


class RunReader:
    """Reads runs, and caches their folds. Any thread may use it. Those that open the same run take turns.

    `listener`, if set, makes the listener of each run that is folded from its start. That hears no note.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._cache = store, RunCache[Log]()
        self.listener: Callable[[], Callable[[ev.Entry], None]] | None = None
        self._mutex, self._locks = threading.Lock(), WeakValueDictionary[str, threading.RLock]()

    @contextmanager
    def open(self, run_id: str) -> Iterator[RunView]:
        """Open a view of a run.

        The view is only to be read, and only until the block ends, since the next reader moves its folds on.
        """
        with self._mutex:
            lock = self._locks.setdefault(check_run_id(run_id), threading.RLock())
        with lock:
            # Asked before and after, so that a write which begins or ends meanwhile does not pass for one in doubt.
            was_live = self._store.is_locked(run_id)
            if not ((log := self._cache.take(run_id)) and log.load()):
                log = Log(self._store, run_id)
                if self.listener:
                    log.listener = self.listener()
                log.load()
            if not log.ledger.seq:
                raise no_such_run(self._store, run_id)
            try:
                yield with_inbox(log, live=was_live or self._store.is_locked(run_id))
            finally:
                if is_worth_keeping(log):
                    self._cache.put(run_id, log, log.ledger.seq + log.size // BYTES_PER_EVENT)


def with_inbox(log: Log, *, live: bool) -> RunView:
    """Fold the notes that still apply into a copy of `log`. Those about matters long settled are not read."""
    ledger, unread = log.ledger, list[ev.Event]()
    keys = [f"cancel-{ledger.turn}", f"cancel-{ledger.turn + 1}", *([ledger.write.pending] if ledger.write else [])]
    keys += [request.event.pending for requests in ledger.asks.values() for request in requests.values()]
    for note in map(read_note, log.store.notes_under(ledger.run_id, keys)):
        if log.ledger.accepts(note, live=live):
            if not unread:
                log = copy(log)
                log.ledger = _copy_for_notes(ledger)
            log.ledger.apply(ev.Entry(ledger.seq, ledger.at, note))
            unread.append(note)
    return RunView(log, live, tuple(unread))


def _copy_for_notes(ledger: Ledger) -> Ledger:
    """A ledger with its own copy of all that a decision or a cancellation changes."""
    twin = copy(ledger)
    open_calls = {id: copy(ledger.calls[id]) for id in {*ledger.open, *ledger.asks} if id in ledger.calls}
    twin.calls = cast(dict[str, CallRecord], ChainMap(open_calls, ledger.calls))
    twin.asks = {id: {role: copy(request) for role, request in asks.items()} for id, asks in ledger.asks.items()}
    if ledger.write:
        twin.write = copy(ledger.write)
        twin.write.call = twin.calls[ledger.write.call.id] = copy(ledger.write.call)
    return twin
