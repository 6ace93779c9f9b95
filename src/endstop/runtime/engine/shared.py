"""State that runs share. It is a stream of its own, changed under a lock and in the same commit as the run's events.

A write marks the stream as held before it runs. If its process dies the lock goes but the mark stays, so no other
run with that key is admitted until somebody says what became of the write.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha256

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.outcome import Why
from endstop.journal.chain import Row, seal, unseal, verified
from endstop.journal.store import SHARED_PREFIX, Release, Store
from endstop.policy import Machine
from endstop.runtime.engine.locks import Parked, queue_for
from endstop.runtime.engine.log import Log

_LONGEST_NAME = 500  # characters; PostgreSQL indexes about 2,700 bytes


def stream_name(machine: Machine, key: str) -> str:
    name = f"{SHARED_PREFIX}{machine.policy.name}:{key}".encode(errors="backslashreplace").decode()
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]}#{sha256(name.encode()).hexdigest()}"


def latest(store: Store, stream: str) -> tuple[Row, ev.Published] | None:
    if not (rows := store.last(stream)):
        return None
    before = (rows[0].seq, rows[0].hash) if len(rows) > 1 else (0, b"")
    (row,) = verified(rows[-1:], *before)
    event = unseal(row).event
    assert isinstance(event, ev.Published)
    return row, event


def is_stuck(store: Store, stream: str) -> bool:
    """Whether a write in doubt holds the stream, and nobody is at work on it."""
    found = latest(store, stream)
    return bool(found and found[1].held) and not store.is_locked(f"{stream} turn")


class Shared:
    def __init__(self, log: Log, machine: Machine, key: str) -> None:
        self._log, self._machine = log, machine
        self.stream = stream_name(machine, key)
        self._seq, self._head = 0, b""
        self._last = ev.Published("", {})

    @asynccontextmanager
    async def lock(self, write: bool) -> AsyncIterator[None]:
        """Reads overlap each other and a write is alone, across processes."""
        # A writer keeps the door while it waits for readers to leave, so that new ones cannot starve it.
        leave_door = await self._lock("door")
        try:
            release = await self._lock("turn", shared=not write)
        finally:
            leave_door()
        with self._under(release):
            yield

    @asynccontextmanager
    async def update(self) -> AsyncIterator[None]:
        """For a read whose result has arrived: other reads may be under way, but one changes the state at a time."""
        with self._under(await self._lock("update")):
            yield

    async def _lock(self, purpose: str, *, shared: bool = False) -> Release:
        return await queue_for(self._log.store, f"{self.stream} {purpose}", shared=shared)

    @contextmanager
    def _under(self, release: Release) -> Iterator[None]:
        """What the run appends meanwhile is committed before the lock is released, and only if it still holds."""
        self._log.locks.append(release)
        try:
            yield
        finally:
            try:
                self._log.flush()
            finally:
                self._log.locks.remove(release)
                release()

    def sync(self) -> None:
        """Take in what other runs have done."""
        log, declared = self._log, self._machine.policy.shared
        if log.ledger.versions.mode == "dry_run" and log.ledger.finished:
            return  # a dry run goes on from its own copy
        if found := latest(log.store, self.stream):
            row, self._last = found
            self._seq, self._head, log.earliest = row.seq, row.hash, row.at
        if self._last.held and self._last.run != log.ledger.run_id:
            raise self._blocked(self._last.run)
        known = self._machine.snapshot(declared)
        self._machine.load_shared(self._last.state)
        if (state := self._machine.snapshot(declared)) != known:
            log.append(ev.Synced(state))

    def publish(self, *, held: bool = False) -> None:
        log = self._log
        if log.ledger.versions.mode == "dry_run":
            return
        # Variables that this policy does not know are kept, for the sake of other versions of it.
        state: dict[str, Json] = self._last.state | self._machine.snapshot(self._machine.policy.shared)
        if (state, held) != (self._last.state, self._last.held):
            self._last = ev.Published(log.ledger.run_id, state, held)
            row = seal(self.stream, ev.Entry(self._seq + 1, log.ledger.at, self._last), self._head)
            self._seq, self._head = row.seq, row.hash
            log.attach(row)

    def _blocked(self, run_id: str) -> Parked:
        other = Log(self._log.store, run_id)
        other.load()
        doubts = tuple(each for each in other.ledger.pending() if each.kind == "doubt")
        detail = (
            f"Run {run_id!r} shares this run's state and has a write in doubt. Resolve and resume it, then this run."
        )
        return Parked(Why.IN_DOUBT, detail, doubts, holder=run_id)
