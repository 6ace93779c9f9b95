"""One run's stream, with its two folds: the ledger and the policy's state.

An event takes one path, whether it was just appended or is read back: it is folded, then shown to `listener`.
After a commit has failed, nothing more can be appended, so nothing more can run.
"""

import asyncio
import time
from collections.abc import Callable, Iterable

from endstop.core import events as ev
from endstop.core.codec import dumps, loads, restore, to_bytes
from endstop.core.errors import Diverged, JournalError, PolicyError, UsageError
from endstop.core.outcome import Why, moment
from endstop.core.results import ToolResult
from endstop.gate.budgets import ROOT
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.journal.chain import Row, seal, unseal, verified
from endstop.journal.index import TITLE_CHARS, Summary, storable, title_of
from endstop.journal.store import RESERVED_PREFIXES, Release, Share, Store
from endstop.policy import Attempt, Breach, Machine, Policy
from endstop.policy.machine import explain
from endstop.runtime.crowding import crowd
from endstop.runtime.engine.commits import Batch

RUNNING, GATED, QUEUED = "running", "gated", "queued"
WAITS = {"approval": Why.AWAITING_APPROVAL, "question": Why.AWAITING_ANSWER, "doubt": Why.IN_DOUBT}

_INDEXED = frozenset([ev.Opened, ev.Said, ev.Resumed, ev.Stopped])
_ASKING = (ev.Awaiting, ev.Doubted)
_INDEXED_FOR_GATES = _INDEXED | {*_ASKING, ev.Decided, ev.Cancelled}


def check_run_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= 200 or not run_id.isprintable():
        raise UsageError(f"A run's id is 1 to 200 printable characters, not {run_id!r}.")
    if run_id.startswith(RESERVED_PREFIXES):
        raise UsageError(f"Ids that begin with '{run_id.partition(':')[0]}:' are kept for Endstop. Choose another.")
    return run_id


def no_such_run(store: Store, run_id: str) -> UsageError:
    return UsageError(f"There is no run {run_id!r} in {store.location}. `endstop runs list` shows those there are.")


def post(store: Store, run_id: str, note: ev.Decided | ev.Cancelled) -> bool:
    """Leave a note for the run's owner. False if the matter was settled first by someone else."""
    key = note.pending if isinstance(note, ev.Decided) else f"cancel-{note.turn}"
    return store.post(run_id, key, to_bytes(dumps([type(note).__name__, note])))


def read_note(body: bytes) -> ev.Event:
    kind, fields = loads(body.decode("utf-8", "surrogatepass"))
    return restore(ev.KINDS[kind], fields)


def _is_news_of_a_gate(event: ev.Event) -> bool:
    """A gated run never stops, so its line in the index follows what waits and what is denied."""
    return type(event) in _INDEXED_FOR_GATES or (type(event) is ev.Returned and event.result.status == "denied")


class Log:
    def __init__(self, store: Store, run_id: str, policy: Policy | None = None, *, strict: bool = False) -> None:
        self.store, self.policy, self.strict = store, policy, strict
        self.ledger = Ledger(check_run_id(run_id))
        self.machine: Machine | None = None
        self.listener: Callable[[ev.Entry], None] = lambda entry: None
        self.failure: JournalError | None = None
        self.earliest = 0  # the time of the shared stream, which the run's own must not fall behind
        self._lead = 0  # of the run's time over the monotonic clock, while the wall clock is behind it
        self._head = b""
        self._notes_read = 0
        self.locks: list[Release] = []  # a store whose locks can expire checks these with every commit
        self._batch: Batch | None = None
        self._share = Share(self.locks)
        self._denials = self._calls_counted = 0

    def load(self) -> None:
        """Fold what the store holds past what is folded already."""
        run_id, seq = self.ledger.run_id, self.ledger.seq
        rows = self.store.read(run_id, max(seq - 1, 0))
        if seq and ((known := next(rows, None)) is None or known.body is None or known.hash != self._head):
            raise JournalError(f"Run {run_id!r} has been erased or removed since its last call. Use a new run id.")
        for row in verified(rows, seq, self._head):
            self._head = row.hash
            self._fold(entry := unseal(row))
            self.listener(entry)

    def now(self) -> int:
        now = time.time_ns() // 1000
        if now >= self.ledger.at and now >= self.earliest:
            return now
        # The clock was set back. If time stood still until it caught up, no budget of seconds would end meanwhile.
        steady = time.monotonic_ns() // 1000
        self._lead = max(self._lead, self.ledger.at - steady, self.earliest - steady)
        return steady + self._lead

    def append(self, event: ev.Event, *, at: int = 0, durable: bool = False) -> None:
        ledger = self.ledger
        entry = tuple.__new__(ev.Entry, (ledger.seq + 1, at or self.now(), event))  # as `seal` makes its row
        kind = type(event)
        row = seal(ledger.run_id, entry, self._head)
        if (batch := self._batch) is None or batch.closed or self.failure:
            batch = self.batch()
        (share := self._share).rows.append(row)
        batch.durable |= durable
        self._head = row.hash
        try:
            self._fold(entry)
            if _is_news_of_a_gate(event) if ledger.owner else kind in _INDEXED:
                share.summary = self.summary()
            if kind in _ASKING:
                batch.flush()  # whoever is told of it may decide at once, and needs to find it in the store
            self.listener(entry)
        finally:
            if not batch.scheduled:  # only now, so that the intents which this event leads to share its commit
                batch.schedule()

    def batch(self) -> Batch:
        if self.failure:
            raise self.failure
        if self._batch is None or self._batch.closed:
            self._batch, self._share = Batch.current(self.store), Share(self.locks)
            self._batch.shares[self._share] = self
        return self._batch

    def attach(self, row: Row) -> None:
        """Commit a row of another stream together with this run's own."""
        self.batch().schedule()
        self._share.rows.append(row)

    async def commit(self, *, may_block: bool = False) -> None:
        """Wait until all that was appended is in the store, and check that the run is still ours to act for.

        Unless it `may_block`, other tasks get a turn meanwhile.
        """
        if (batch := self._batch) and not batch.closed:
            if crowd.is_one and (may_block or len(self.ledger.open) == 1):  # nobody could share the commit
                batch.flush()
                if not may_block:
                    await asyncio.sleep(0)
            else:
                await batch.flushed()
        if self.failure:
            raise self.failure
        self.store.confirm(self.locks)

    def flush(self) -> None:
        """Commit now. For when a lock is about to be released, and there may be no chance to wait."""
        if self._batch:
            self._batch.flush()

    def status(self) -> str:
        ledger = self.ledger
        if ledger.stopped or not ledger.owner:
            return ledger.stopped.why if ledger.stopped else RUNNING
        waits = [WAITS[each.kind] for each in ledger.pending(live=True)]
        return waits[0] if waits else ledger.stop.why if ledger.stop else GATED

    def summary(self) -> Summary:
        ledger = self.ledger
        fresh, self._calls_counted = ledger.finished[self._calls_counted :], len(ledger.finished)
        self._denials += sum([call.result.status == "denied" for call in fresh if call.result])
        names = ledger.run_id, storable(ledger.agent[:TITLE_CHARS]), self.status()
        title, spent = title_of(ledger.said[0].text) if ledger.said else "", ledger.meters[ROOT]
        return Summary(*names, ledger.created, ledger.at, title, spent.cost, spent.steps, self._denials)

    def notes(self, *, keep: bool = False) -> list[ev.Event]:
        """What has come to the inbox since the last look that did not `keep` it there."""
        found = self.store.inbox(self.ledger.run_id, self._notes_read)
        if found and not keep:
            self._notes_read = found[-1][0]
        return [read_note(body) for _, body in found] if found else []

    def attempt(self, call: CallRecord, at: int) -> Attempt:
        return Attempt(call.tool, call.args, moment(at), call.actor)

    def preview(self, call: CallRecord, result: ToolResult, at: int) -> tuple[Breach, ...]:
        """What a result would break. The policy's state only moves when the result is journalled."""
        if self.machine is None or (rules := self.machine.policy.tools.get(call.tool)) is None:
            return ()
        is_shadow = self.ledger.versions.mode == "shadow"
        if result.happened and (rules.returns or rules.ensure or rules.after or is_shadow):
            return self.machine.succeed(self.attempt(call, at), result.value, keep=False)
        # In shadow mode a call whose arguments do not fit can fail, and then cannot be counted.
        return self.machine.copy().fail(self.attempt(call, at)) if is_shadow else ()

    def adopt(self, entries: Iterable[ev.Entry]) -> None:
        """Append another run's events, with their times: all of them or, if one cannot be folded, none."""
        rows = []
        for entry in entries:
            rows.append(row := seal(self.ledger.run_id, entry, self._head))
            self._head = row.hash
            self._fold(entry)
            self.listener(entry)
        self.batch()
        self._share.rows.extend(rows)

    def _fold(self, entry: ev.Entry) -> None:
        self.ledger.apply(entry)
        event = entry.event
        if self.machine:
            if type(event) is ev.Returned:
                self._move(self.machine, event, entry.at)
            elif type(event) is ev.Synced:
                self.machine.load_shared(event.state)
        elif self.policy:
            self.machine = Machine(self.policy, self.ledger.context)

    def _move(self, machine: Machine, event: ev.Returned, at: int) -> None:
        call, result = self.ledger.calls[event.id], event.result
        if not call.admitted or result.status == "denied" or event.unapplied:
            return
        # A write is one moment: its `after` sees the time that its rules saw.
        attempt = self.attempt(call, at if call.admitted.effect == "read" else call.admitted_at)
        if result.happened:
            breaches = machine.succeed(attempt, result.value if result.ok else event.hidden, ensure=self.strict)
        else:
            breaches = machine.fail(attempt)
        if breaches:
            raise (Diverged if self.strict else PolicyError)(
                f"The policy {machine.policy.path} cannot account for the call of {call.tool} that run "
                f"{self.ledger.run_id!r} already made: {explain(breaches)} The run is unchanged. "
                "Resume it under its old policy, or make the new one fit that call."
            )
