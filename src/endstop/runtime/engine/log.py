"""One run's stream in the store, with its folds.

An event takes one path, whether it was just appended or is read back: it is folded, then shown to `listener`.
An intent that the store may refuse is the exception: it is folded only once it is written, and before any later event.
After a commit has failed, nothing more can be appended, so nothing more can run.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial

from endstop.core import events as ev
from endstop.core.codec import digest, dumps, loads, restore, to_bytes
from endstop.core.errors import JournalError, UsageError
from endstop.core.outcome import Why
from endstop.core.results import ToolResult
from endstop.gate.budgets import ROOT
from endstop.gate.ledger import Ledger
from endstop.gate.limits import RELEASING, releases, reservation_id
from endstop.gate.run import RunState
from endstop.journal.chain import Row, seal, unseal, verified
from endstop.journal.index import TITLE_CHARS, Summary, storable, title_of
from endstop.journal.store import RESERVED_PREFIXES, Intent, Release, Share, Store, Tip
from endstop.policy import Policy
from endstop.runtime.engine.commits import Batch, at_work

RUNNING, GATED, QUEUED = "running", "gated", "queued"
WRITING = "writing"  # in the index only: a gated run that is in doubt if nobody owns it
WAITS = {"approval": Why.AWAITING_APPROVAL, "question": Why.AWAITING_ANSWER, "doubt": Why.IN_DOUBT}

_INDEXED = frozenset([ev.Opened, ev.Said, ev.Heard, ev.Resumed, ev.Stopped])
_new = tuple.__new__  # spares the Python call in a named tuple's own constructor
_ASKING = (ev.Awaiting, ev.Doubted)
_LARGEST_KEPT = 2000  # bytes of a result that a gated run keeps in memory


def check_run_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= 200 or not run_id.isprintable():
        raise UsageError(f"A run's id is 1 to 200 printable characters, not {run_id!r}.")
    if run_id.startswith(RESERVED_PREFIXES):
        raise UsageError(f"Ids that begin with '{run_id.partition(':')[0]}:' are kept for Endstop. Choose another.")
    return run_id


def no_such_run(store: Store, run_id: str) -> UsageError:
    return UsageError(f"There is no run {run_id!r} in {store.location}. `endstop runs list` shows those there are.")


def post(store: Store, run_id: str, note: ev.Decided | ev.Cancelled) -> bool:
    """Leave a note for the run's owner. Gives `False` if the matter was settled first by someone else."""
    key = note.pending if isinstance(note, ev.Decided) else f"cancel-{note.turn}"
    return store.post(run_id, key, note_body(note))


def note_body(note: ev.Event) -> bytes:
    return to_bytes(dumps([type(note).__name__, note]))


def read_note(body: bytes) -> ev.Event:
    kind, fields = loads(body.decode("utf-8", "surrogatepass"))
    return restore(ev.KINDS[kind], fields)


def thread_lock(ledger: Ledger) -> str:
    """The name of the lock that the open write's thread holds if it outlives its try."""
    return f"thread {digest([ledger.nonce, ledger.write and ledger.write.call.id])}"


def may_be_running(store: Store, ledger: Ledger) -> bool:
    """Whether a try of the open write is still at work on a thread, or in a frozen process."""
    thread = thread_lock(ledger)
    return store.is_locked(thread) or store.has_silent_holder(ledger.run_id) or store.has_silent_holder(thread)


def _unheard(entry: ev.Entry) -> None:
    pass


class Log:
    def __init__(self, store: Store, run_id: str, policy: Policy | None = None, *, strict: bool = False) -> None:
        self.store, self.state = store, RunState(check_run_id(run_id), policy, strict=strict)
        self.ledger = self.state.ledger
        self.listener: Callable[[ev.Entry], None] = _unheard
        self.before_writing: Callable[[], object] | None = None
        self.failure: JournalError | None = None
        self.earliest = 0  # the time of the shared stream, which the run's own must not fall behind
        self.locks: list[Release] = []  # a store whose locks can expire checks these with every commit
        self._lead = 0  # of the run's time over the monotonic clock, while the wall clock is behind it
        self.size = 0  # bytes of the events that are folded
        self._head = b""
        self._notes_read = 0
        self._has_no_notes = False  # as was learnt just now, with the run's lock
        self.is_last_call: Callable[[str], bool] | None = None  # whether the run's lock can go with this call's result
        self._batch: Batch | None = None
        self._share = Share(self.locks)
        self._indexed = ("", 0)  # a gated run's status and denials, as the index has them
        self._offered: tuple[Intent, ev.Entry] | None = None

    def load(self) -> bool:
        """Fold what the store holds past what is folded already. Gives `False` if it no longer holds even that."""
        seq = self.ledger.seq
        rows = self.store.read(self.ledger.run_id, max(seq - 1, 0))
        if seq and ((known := next(rows, None)) is None or known.body is None or known.hash != self._head):
            return False
        for row in verified(rows, seq, self._head):
            self._fold(row, entry := unseal(row))
            self._indexed = ("", 0)
            self.listener(entry)
        self._forget_changes()
        return True

    def is_current(self, tip: Tip | None) -> bool:
        """Whether the store holds just what is folded, so that there is nothing to load."""
        is_current = tip is not None and (tip.seq, tip.head) == (self.ledger.seq, self._head)
        self._has_no_notes = is_current and tip is not None and tip.note <= self._notes_read
        return is_current

    def now(self) -> int:
        """The run's time, which never goes back."""
        now = time.time_ns() // 1000
        if now >= self.ledger.at and now >= self.earliest:
            return now
        # The clock was set back. If time stood still until it caught up, no budget of seconds would end meanwhile.
        steady = time.monotonic_ns() // 1000
        self._lead = max(self._lead, self.ledger.at - steady, self.earliest - steady)
        return steady + self._lead

    def append(self, event: ev.Event, *, at: int = 0, durable: bool = False, lazy: bool = False) -> None:
        """Fold an event, and add it to the commit that is due in this pass of the event loop.

        With `durable`, that commit outlasts a power cut. A `lazy` event waits for the commit of a later one.
        """
        if self._offered:
            self.flush()
        ledger, kind = self.ledger, type(event)
        entry = _new(ev.Entry, (ledger.seq + 1, at or self.now(), event))
        row = seal(ledger.run_id, entry, self._head)
        if (batch := self._batch) is None or batch.closed or self.failure:
            batch = self.batch()
        batch.durable |= durable
        try:
            if ledger.has_reserved and isinstance(event, RELEASING) and releases(ledger, event):
                self._share.released += (reservation_id(ledger, event.id),)
            self._fold(row, entry)
            self._share.rows.append(row)
            if kind in _INDEXED or (ledger.owner and (self.status(), ledger.denials) != self._indexed):
                self._share.summary = summary = self.summary()
                self._indexed = summary.status, summary.denials
            if self.is_last_call:
                id = event.id if isinstance(event, ev.Returned) and not event.result.review else ""
                self._share.is_last = partial(self.is_last_call, id) if id else None
            if kind in _ASKING:
                batch.flush()  # whoever is told of it may decide at once, and needs to find it in the store
            self.listener(entry)
        except BaseException as error:
            if not self._share.rows or self._share.rows[-1] is not row:  # the folds may be ahead of the stream
                self.failure = JournalError(f"Run {ledger.run_id!r} could not take an event ({error}). Resume it.")
            raise
        finally:
            if not (lazy or batch.scheduled):
                batch.schedule()  # only now, so that the intents which this event leads to share its commit

    def offer(self, event: ev.Admitted, at: int, intent: Intent) -> None:
        """Add an intent to the commit that is due, on the store's conditions. `intent` holds those, and other rows.

        Once it is committed, `intent.is_written` says whether the store took it. If not, nothing has changed.
        """
        ledger, batch = self.ledger, self.batch()
        entry, is_write = ev.Entry(ledger.seq + 1, at, event), event.effect != "read"
        intent.rows = [seal(ledger.run_id, entry, self._head), *intent.rows]
        if ledger.owner and is_write and not event.detached:
            intent.summary = self.summary()._replace(status=WRITING, updated=at)
        intent.notes_read, self._share.is_last = self._notes_read, None
        self._share.intent, self._offered = intent, (intent, entry)
        batch.durable |= is_write
        batch.schedule()

    def _take_offered(self) -> None:
        assert self._offered
        (intent, entry), self._offered = self._offered, None
        if intent.is_written:
            self._fold(intent.rows[0], entry)
            self._forget_changes()  # they were among the intent's rows
            if intent.summary:
                self._indexed = intent.summary.status, intent.summary.denials
            self.listener(entry)

    def _forget_changes(self) -> None:
        if self.state.changes and self.ledger.versions.mode != "dry_run":
            self.state.changes.clear()

    def settle(self) -> None:
        """Commit now if an intent is on offer, so that the folds are up to date."""
        if self._offered:
            self.flush()

    def batch(self) -> Batch:
        if self.failure:
            raise self.failure
        if self._batch is None or self._batch.closed:
            if self.before_writing:
                self.before_writing()
                self.before_writing = None
            self._batch, self._share = Batch.current(self.store), Share(self.locks)
            self._batch.shares[self._share] = self
        return self._batch

    def attach(self, row: Row) -> None:
        """Commit a row of another stream together with this run's own."""
        self.settle()
        self.batch().schedule()
        self._share.rows.append(row)

    async def commit(self) -> None:
        """Wait until all that was appended is in the store, and check that the run is still ours to act for."""
        if (batch := self._batch) and not batch.closed:
            if len(at_work) == 1 and len(self.ledger.open) <= 1:  # nothing else could join this commit
                batch.flush()
            else:
                batch.schedule()
                await batch.flushed()
        if self._offered and self._batch is batch:  # a later batch holds another call's intent
            self._take_offered()
        if self.failure:
            raise self.failure
        self.store.confirm(self.locks)

    def flush(self) -> None:
        """Commit now. For when a lock is about to be released, and there may be no chance to wait."""
        if self._batch:
            self._batch.flush()
        if self._offered:
            self._take_offered()

    def close(self) -> None:
        """Commit, and let go of the listener, so that nothing keeps a finished session alive."""
        self.flush()
        self.listener, self.is_last_call, self.before_writing = _unheard, None, None

    def status(self) -> str:
        ledger = self.ledger
        if not ledger.owner:
            return ledger.stopped.why if ledger.stopped else RUNNING
        if (write := ledger.write) and not write.resolution:
            return Why.IN_DOUBT if write.doubt else WRITING
        if ledger.asks and (pending := ledger.pending(live=True)):
            return WAITS[pending[0].kind]
        return ending.why if (ending := ledger.stop or ledger.stopped) and not write else GATED

    def summary(self) -> Summary:
        """The run's line in the index."""
        ledger = self.ledger
        names = ledger.run_id, storable(ledger.agent[:TITLE_CHARS]), self.status()
        title, spent = title_of(ledger.said[0].text) if ledger.said else "", ledger.meters[ROOT]
        cost, steps, denials = ledger.copied  # a fork's source has counted these
        own = spent.cost - cost, spent.steps - steps, ledger.denials - denials
        return Summary(*names, ledger.created, ledger.at, title, *own)

    def notes(self, *, keep: bool = False) -> list[ev.Event]:
        """What has come to the inbox since the last look that did not `keep` it there."""
        if self._has_no_notes:
            self._has_no_notes = False
            return []
        found = self.store.inbox(self.ledger.run_id, self._notes_read)
        if found and not keep:
            self._notes_read = found[-1][0]
        return [read_note(body) for _, body in found] if found else []

    def adopt(self, entries: Iterable[ev.Entry]) -> None:
        """Append another run's events, with their times: all of them or, if one cannot be folded, none."""
        rows = []
        for entry in entries:
            rows.append(row := seal(self.ledger.run_id, entry, self._head))
            self._fold(row, entry)
            self.listener(entry)
        self._forget_changes()
        self.batch()
        self._share.rows.extend(rows)

    def _fold(self, row: Row, entry: ev.Entry) -> None:
        self._head, self.size = row.hash, self.size + len(row.body or b"")
        self.state.apply(entry)
        # A gated run can last for days, and has no prompt that needs its results.
        if self.ledger.owner and type(entry.event) is ev.Returned and len(row.body or b"") > _LARGEST_KEPT:
            self.ledger.calls[entry.event.id].stored = partial(self._result_at, entry.seq, row.hash)

    def _result_at(self, seq: int, known: bytes) -> ToolResult:
        """Read a result back: from the commit that is due, or else from the store."""
        run_id = self.ledger.run_id
        row = next((row for row in self._share.rows if row.hash == known), None) or self.store.row(run_id, seq)
        if row is None or row.hash != known or not isinstance(event := unseal(row).event, ev.Returned):
            raise JournalError(f"Event {seq} of run {run_id!r} is no longer in {self.store.location}.")
        return event.result
