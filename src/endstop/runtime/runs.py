"""The operator's side of a journal: look at runs, decide what is pending, cancel, and verify. It needs no agent."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from endstop.core import events as ev
from endstop.core.codec import jsonable
from endstop.core.decisions import FITTING, Answer, Approve, Decision, Reject, Resolve
from endstop.core.errors import UsageError
from endstop.core.outcome import Pending, Usage, Why, moment
from endstop.journal import Journal, Store, open_store
from endstop.journal.chain import BrokenChain, unseal, verified
from endstop.kernel.ledger import Ledger
from endstop.runtime.log import RUNNING, Log, no_such_run, post

_HOW = {
    "approval": "approve or reject it",
    "question": "answer or reject it",
    "doubt": "resolve it as done or not done",
}


@dataclass(frozen=True)
class RunInfo:
    """`status` is a why-stopped code, `running`, or `gated` for a run that a `Gate` keeps."""

    run_id: str
    agent: str
    status: str
    created: datetime
    updated: datetime


@dataclass(frozen=True)
class RunDetail(RunInfo):
    detail: str
    usage: Usage
    pending: tuple[Pending, ...]


@dataclass(frozen=True)
class Verified:
    """One stream. Keep `head` elsewhere: only against it does a deleted tail show. `problem` is "" if all is well."""

    stream: str
    events: int
    head: str
    problem: str = ""


def decide(
    store: Store, ledger: Ledger, pending_id: str, decision: Decision, *, live: bool = False, racing: bool = False
) -> None:
    """Post a decision that fits. If `racing`, it is no error that someone else's came first."""
    waiting = {each.id: each for each in ledger.pending(live=live)}
    if (pending := waiting.get(pending_id)) is None:
        others = f"It waits for: {', '.join(waiting)}." if waiting else "It waits for nobody."
        raise UsageError(f"Run {ledger.run_id!r} has nothing undecided under the id {pending_id!r}. {others}")
    if not isinstance(decision, FITTING[pending.kind]):
        expected = " or ".join(kind.__name__ for kind in FITTING[pending.kind])
        raise UsageError(f"{pending_id} is of the kind {pending.kind!r}: {_HOW[pending.kind]} (in Python, {expected}).")
    if isinstance(decision, Approve | Reject) and not (isinstance(decision.by, str) and decision.by.strip()):
        raise UsageError("A decision needs the name of the person who makes it.")
    if ledger.has_signed(pending_id, decision):
        raise UsageError(f"{decision.by} has approved this call in another role. {pending_id} needs another person.")
    if isinstance(decision, Answer) and not isinstance(decision.text, str):
        raise UsageError(f"An answer is text, not {decision.text!r}.")
    if pending.expires and pending.expires.timestamp() < time.time() and not racing:
        raise UsageError(
            f"{pending_id} expired at {pending.expires:%Y-%m-%d %H:%M:%S} UTC. Resume the run, and the model is told."
        )
    if isinstance(decision, Resolve):
        if not isinstance(decision.done, bool):
            raise UsageError(f"Resolve takes done=True or done=False, not {decision.done!r}.")
        admitted = ledger.write.call.admitted if ledger.write else None
        if decision.done and decision.result is None and admitted and admitted.typed:
            raise UsageError(
                f"The policy needs the result of {pending.tool}. Give it too (on the command line, --result JSON)."
            )
        decision = replace(decision, result=jsonable(decision.result))
    if isinstance(decision, Approve) and decision.args is not None:
        if not pending.tool or not isinstance(decision.args, Mapping):
            raise UsageError("Only a tool call's arguments can be edited, with a mapping from their names to values.")
        decision = replace(decision, args=jsonable(decision.args))
    if not post(store, ledger.run_id, ev.Decided(pending_id, decision)) and not racing:
        raise UsageError(f"Someone else has just decided {pending_id}, and their decision stands.")


class Runs:
    """A decision or a cancellation takes effect at once in a run that is working, and otherwise when it is resumed."""

    def __init__(self, journal: Journal | None = None) -> None:
        self.store = open_store(journal)

    def list(self, *, limit: int = 50, status: str | None = None) -> list[RunInfo]:
        """The newest first."""
        rows = self.store.summaries(limit=limit, status=status)
        if status == Why.INTERRUPTED:
            rows = sorted(rows + self.store.summaries(limit=limit, status=RUNNING), key=lambda row: -row.created)
        found = [
            RunInfo(r.run_id, r.agent, self._status(r.run_id, r.status), moment(r.created), moment(r.updated))
            for r in rows
        ]
        return [each for each in found if status in (None, each.status)][:limit]

    def get(self, run_id: str) -> RunDetail:
        log, live = self._open(run_id)
        ledger = log.ledger
        times = moment(ledger.created), moment(ledger.at)
        status, detail = self._status(run_id, log.status()), ledger.stopped.detail if ledger.stopped else ""
        if (
            ledger.stop and ledger.stop.why is Why.CANCELLED and not live and not ledger.pending()
        ):  # a cancellation that no resume has journalled yet
            status, detail = ledger.stop.why, ledger.stop.detail
        return RunDetail(run_id, ledger.agent, status, *times, detail, ledger.usage, ledger.pending(live=live))

    def events(self, run_id: str) -> Iterator[ev.Entry]:
        if not self.store.last(run_id):
            raise no_such_run(self.store, run_id)
        return map(unseal, verified(self.store.read(run_id)))

    def decide(self, run_id: str, pending_id: str, decision: Decision) -> None:
        """`Approve`, `Reject`, `Answer` or `Resolve` something pending. The first decision stands."""
        log, live = self._open(run_id)
        decide(self.store, log.ledger, pending_id, decision, live=live)

    def cancel(self, run_id: str, *, by: str = "") -> None:
        """End the current turn. A write that has begun is seen through, and nothing else starts."""
        log, live = self._open(run_id)
        if (ledger := log.ledger).is_listening and live and not ledger.owner:
            post(self.store, run_id, ev.Cancelled(ledger.turn + 1, by))
        elif ledger.accepts(note := ev.Cancelled(ledger.turn, by)):
            post(self.store, run_id, note)
        elif not ledger.stop:
            raise UsageError(f"Run {run_id!r} is already done.")

    def verify(self, heads: Mapping[str, str] | None = None) -> Sequence[Verified]:
        """Check every chain. `heads` maps streams to hashes printed earlier, which their chains must still hold."""
        heads = heads or {}
        return [self._verify(stream, heads.get(stream)) for stream in sorted({*self.store.streams(), *heads}, key=str)]

    def _verify(self, stream: str, known: str | None) -> Verified:
        count, head, problem = 0, "", ""
        try:
            for row in verified(self.store.read(stream)):
                count, head = row.seq, row.hash.hex()
                known = None if known and known.lower() == head else known
        except BrokenChain as error:
            problem = str(error)
        if not problem and (known or not count):
            problem = f"Events of {stream!r} were deleted: " + (
                "no event has the given hash." if count else "it has none."
            )
        return Verified(stream, count, head, problem)

    def _open(self, run_id: str) -> tuple[Log, bool]:
        """The run as it will be once its owner has read the inbox, and whether it has an owner now."""
        log = Log(self.store, run_id)
        log.load()
        if not (ledger := log.ledger).seq:
            raise no_such_run(self.store, run_id)
        live = self.store.is_locked(run_id)
        for note in log.notes():
            if ledger.accepts(note, live=live):
                ledger.apply(ev.Entry(ledger.seq, ledger.at, note))
        return log, live

    def _status(self, run_id: str, recorded: str) -> str:
        return Why.INTERRUPTED if recorded == RUNNING and not self.store.is_locked(run_id) else recorded
