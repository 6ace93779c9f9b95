"""The operator's side of a journal: look at runs, decide what is pending, cancel, and verify. It needs no agent."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from heapq import merge
from itertools import islice
from typing import Any

from endstop.core import events as ev
from endstop.core.decisions import Decision, Resolve
from endstop.core.errors import JournalError, UsageError
from endstop.core.outcome import Usage, Why, micros, moment
from endstop.gate.limits import reservation_id
from endstop.journal import Journal, Store, is_url, open_store
from endstop.journal.chain import BrokenChain, unseal, verified
from endstop.journal.exports import read_file, write_file
from endstop.journal.index import ERASED, Summary, Where, storable
from endstop.journal.sqlite import SqliteStore, is_sqlite
from endstop.journal.store import CHANGE_PREFIX, SHARED_PREFIX, TASK_PREFIX, Share
from endstop.journal.transfer import Moved, StreamBundle, Used, bundles_in, deliver
from endstop.policy import Policy
from endstop.runtime.engine.log import GATED, QUEUED, RUNNING, WRITING, check_run_id, no_such_run, post
from endstop.runtime.operator import changes, explanation, halts, retention
from endstop.runtime.operator.changes import OperatorChange
from endstop.runtime.operator.decisions import decide
from endstop.runtime.operator.explanation import Explanation
from endstop.runtime.operator.halts import Halt
from endstop.runtime.operator.run_dependencies import UsageFinder
from endstop.runtime.operator.search import Match, search
from endstop.runtime.operator.shadow import Shadow
from endstop.runtime.operator.state import State
from endstop.runtime.reader import RunReader, with_inbox
from endstop.runtime.run_info import HourTotal, RunDetail, RunInfo, RunPage, Verified
from endstop.runtime.shared_streams import SharedStream
from endstop.runtime.stored_names import policy_of
from endstop.runtime.turns import queue

_CURSOR = re.compile(r"([0-9]{1,18}):(.+)")
_LARGEST_PAGE = 1000
_LOOKS_FOR_EACH, _FEWEST_LOOKS = 10, 200
# A process that is killed cannot say so. These statuses of the index are shown as the first of a pair while their run
# has an owner, and as the second once it has none.
_IF_OWNED = {RUNNING: (RUNNING, Why.INTERRUPTED.value), WRITING: (GATED, Why.IN_DOUBT.value)}


def _where(
    status: str | None,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    prefix: str,
    search: str,
    after: str | None,
) -> Where:
    if (place := _CURSOR.fullmatch(after or "")) is None and after:
        raise UsageError(f"Expected the cursor of a run from an earlier page, found {after[:80]!r}.")
    times = micros(since) if since else None, micros(until) if until else None
    return Where(status, agent, *times, prefix, search, (int(place[1]), place[2]) if place else None)


def _fields(row: Summary, status: str) -> tuple[str, str, str, datetime, datetime, str, float, int, int]:
    times = moment(row.created), moment(row.updated)
    return row.run_id, row.agent, status, *times, row.title, row.cost, row.steps, row.denials


def _check_readable(path: str) -> None:
    """Refuse an export whose events cannot be read.

    Anyone can write a valid chain, so each stream of an export is first read back from a journal of its own.
    """
    scratch = Runs(SqliteStore(":memory:"))
    for stream, rows, summary, notes in (each for each in read_file(path) if isinstance(each, StreamBundle)):
        try:
            scratch.store.restore(rows, summary, notes)
            if stream.startswith(CHANGE_PREFIX):
                scratch.changes()
            elif stream.startswith(SHARED_PREFIX):
                SharedStream(scratch.store, stream).read()
            else:
                scratch.get(stream)
        except (JournalError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as e:
            raise UsageError(
                f"{path}: the events of {stream!r} are not as this Endstop writes them ({e!r:.200}). "
                "Nothing was imported. Export the runs again, or upgrade Endstop if a newer one wrote them."
            ) from None
        scratch.store.remove(stream)


class Runs:
    """The runs of one journal.

    A decision or a cancellation takes effect at once in a run that is working, and otherwise when it is resumed.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        self.store = open_store(journal)
        self._reader = RunReader(self.store)

    def list(
        self,
        *,
        limit: int = 50,
        status: str | None = None,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        prefix: str = "",
        search: str = "",
        after: str | None = None,
    ) -> list[RunInfo]:
        """List runs, the newest first or, given a `prefix` of their ids, in the order of those.

        They began from `since` and before `until` (UTC, unless a zone is given), and their turns and calls hold every
        word of `search`. `after` is the `cursor` of the last run on the page before.
        """
        where = _where(status, agent, since, until, prefix, search, after)
        return list(self._found(where, max(0, min(limit, 2**62))))

    def page(
        self,
        *,
        limit: int = 50,
        status: str | None = None,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        prefix: str = "",
        search: str = "",
        after: str | None = None,
    ) -> RunPage:
        """`list` with a bound on the work, for a server. If few runs meet all the filters, a page may come short."""
        if not 1 <= limit <= _LARGEST_PAGE:
            raise UsageError(f"A page holds from 1 to {_LARGEST_PAGE:,} runs, not {limit}.")
        where = _where(status, agent, since, until, prefix, search, after)
        last = self.store.horizon(where, max(_LOOKS_FOR_EACH * limit, _FEWEST_LOOKS))
        found = tuple(self._found(where._replace(last=last), limit + 1))
        if len(found) > limit:
            return RunPage(found[:limit], found[limit - 1].cursor)
        return RunPage(found, f"{last[0]}:{last[1]}" if last else None)

    def _found(self, where: Where, limit: int) -> Iterator[RunInfo]:
        page, by_id = max(1, min(limit, _LARGEST_PAGE)), bool(where.prefix)
        statuses = {where.status, *(recorded for recorded, shown in _IF_OWNED.items() if where.status in shown)}
        walks = [self.store.walk(where._replace(status=status), page) for status in statuses]
        rows = merge(*walks, key=lambda row: (0 if by_id else row.created, row.run_id), reverse=not by_id)
        found = (RunInfo(*_fields(row, self._status(row.run_id, row.status))) for row in rows)
        return islice((each for each in found if where.status in (None, each.status)), limit)

    def counts(self) -> dict[str, int]:
        """How many runs have each status. Only those recorded as running are looked at, for whether they still are."""
        counts = Counter(self.store.counts())
        for recorded in _IF_OWNED:
            del counts[recorded]
        counts.update(self._status(row.run_id, it) for it in _IF_OWNED for row in self.store.walk(Where(it)))
        return dict(+counts)

    def totals(self, *, since: datetime | None = None, until: datetime | None = None) -> Sequence[HourTotal]:
        """Totals by hour, oldest first, less the hours in which nothing happened. Removing runs does not lower them."""
        rows = self.store.totals(micros(since) if since else 0, micros(until) if until else 2**62)
        return [HourTotal(moment(start), runs, denials, cost) for start, runs, denials, cost in rows]

    def get(self, run_id: str) -> RunDetail:
        if (row := self.store.summary(check_run_id(run_id))) and row.status == ERASED:
            usage = Usage(steps=row.steps, cost=row.cost)
            return RunDetail(*_fields(row, ERASED), "Its contents were erased.", usage, (), 0)
        tasks = self.store.notes(TASK_PREFIX + run_id)  # first, or one that is taken up meanwhile would be missed
        with self._reader.open(run_id) as (log, live, _):
            ledger, status = log.ledger, log.status()
            status = _IF_OWNED[status][not live] if status in _IF_OWNED else status
            detail, pending = ledger.stopped.detail if ledger.stopped else "", ledger.pending(live=live)
            if ledger.stop and ledger.stop.why is Why.CANCELLED and not (live or pending):  # not yet journalled
                status, detail = ledger.stop.why, ledger.stop.detail
            if is_queued := queue.next_task(tasks, ledger) is not None and (ledger.seq > 1 or not ledger.stop):
                status, detail = QUEUED, ""
            turns = ledger.turn + len(ledger.interjections) + is_queued
            return RunDetail(*_fields(log.summary(), status), detail, ledger.usage, pending, turns)

    def events(self, run_id: str) -> Iterator[ev.Entry]:
        if not self.store.last(storable(str(run_id))):
            raise no_such_run(self.store, run_id)
        return map(unseal, verified(self.store.read(run_id)))

    def decide(self, run_id: str, pending_id: str, decision: Decision) -> None:
        """`Approve`, `Reject`, `Answer` or `Resolve` something pending. The first decision stands."""
        with self._reader.open(run_id) as run:
            decide(self.store, run.ledger, pending_id, decision, live=run.live)
        if isinstance(decision, Resolve) and not decision.done:
            self._release(run_id)

    def cancel(self, run_id: str, *, by: str = "") -> None:
        """End the current turn. A write that has begun is seen through, and nothing else starts.

        Under a `Gate`, that ends the calls that are open, and later ones go on.
        """
        with self._reader.open(run_id) as (log, live, _):
            if queue.withdraw(log):
                return
            if (ledger := log.ledger).is_listening and live:
                post(self.store, run_id, ev.Cancelled(ledger.turn + 1, by))
            elif ledger.accepts(note := ev.Cancelled(ledger.turn, by)):
                post(self.store, run_id, note)
            elif not (ledger.stop or log.status() == Why.CANCELLED):
                raise UsageError(f"Run {run_id!r} is already done.")

    def search(
        self,
        words: str = "",
        *,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        rule: str | None = None,
        decision: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
    ) -> Sequence[Match]:
        """The newest turns and calls that have all the words, and fit the rest.

        If none has them all, it gives the calls of the runs that do.
        """
        return search(self.store, words, {"tool": tool, "rule": rule, "decision": decision}, args, since, until, limit)

    def explain(self, run_id: str, call: str | None = None) -> Sequence[Explanation]:
        """Why each call was allowed, asked about or denied. `call` is one's id, its key, or its number from 1."""
        return explanation.explain(self.store, run_id, [*self.events(run_id)], call)

    def policy(self, run_id: str) -> Policy | None:
        """The policy that a run last worked under, from the journal's copy of its text."""
        with self._reader.open(run_id) as run:
            return policy_of(self.store, run.ledger.versions.policy)

    def halt(self, *, by: str, reason: str, policy: str | None = None, tool: str | None = None) -> None:
        """Stop all writes, or those of one policy or one tool. Once this returns, none is admitted in any process."""
        halts.halt(self.store, by, reason, policy, tool)

    def unhalt(self, *, by: str, reason: str = "", policy: str | None = None, tool: str | None = None) -> bool:
        """Lift the halt that has just this `policy` and `tool`. Gives `False` if nothing at all is halted."""
        return halts.unhalt(self.store, by, reason, policy, tool)

    def halts(self) -> Sequence[Halt]:
        """The halts that are in force."""
        return halts.in_force(self.store)

    @property
    def state(self) -> State:
        return State(self.store)

    @property
    def shadow(self) -> Shadow:
        return Shadow(self.store)

    def changes(self) -> Sequence[OperatorChange]:
        """Each halt, change of state and trial, with who made it and why, oldest first."""
        return changes.history(self.store)

    def verify(self, heads: Mapping[str, str] | None = None) -> Sequence[Verified]:
        """Check every chain. `heads` maps streams to hashes printed earlier, which their chains must still hold."""
        heads = heads or {}
        return [self._verify(stream, heads.get(stream)) for stream in sorted({*self.store.streams(), *heads}, key=str)]

    def export(self, path: str | os.PathLike[str], run_ids: Sequence[str] = (), *, shared: bool = True) -> Moved:
        """Write these runs, or all, to a new file, with their inboxes and, if `shared`, the state that they use."""
        if is_url(path):
            raise UsageError("An export goes to a file. To copy into a database, import this journal from that one.")
        run_ids = [run_ids] if isinstance(run_ids, str) else run_ids
        if not (shared or run_ids):
            run_ids = [stream for stream in self.store.streams() if not stream.startswith(SHARED_PREFIX)]
        used = UsageFinder(self.store).of(run_ids) if run_ids or not shared else None
        used = Used(used.policies) if used and not shared else used
        return write_file(bundles_in(self.store, run_ids, used), os.path.expanduser(path))

    def import_from(self, source: Journal) -> Moved:
        """Add what this journal lacks from an export or another journal. Nothing is added if a chain is broken."""
        if not (isinstance(source, Store) or is_url(source) or is_sqlite(os.path.expanduser(source))):
            _check_readable(path := os.path.expanduser(source))
            return deliver(partial(read_file, path), self.store)
        if not (store := open_store(source)).exists():
            raise UsageError(f"There is no journal at {store.location}. Check the URL.")
        return deliver(partial(bundles_in, store), self.store)

    def prune(self, before: datetime, *, dry_run: bool = False) -> retention.Swept:
        """Remove, whole, each finished run whose last event came before `before`. Shared state stays."""
        return retention.prune(self.store, micros(before), dry_run=dry_run)

    def erase(self, context: Mapping[str, Any], *, dry_run: bool = False) -> retention.Swept:
        """Erase the contents of each run whose context holds all of `context`. Its chain still verifies.

        Shared state and limits' keys that only those runs have used are erased too.
        """
        return retention.erase(self.store, context, dry_run=dry_run)

    def _release(self, run_id: str) -> None:
        """Give back what a write has reserved, now that it is resolved as not done. An owner does so by itself."""
        if (release := self.store.try_lock(run_id)) is None:
            return
        try:
            with self._reader.open(run_id) as run:
                ledger, share = with_inbox(run.log, live=False).ledger, Share([release])  # the lock is only ours
                if (write := ledger.write) and write.resolution and not write.resolution.done:
                    share.released = (reservation_id(ledger, write.call.id),)
                    self.store.commit_group([share], durable=False)
        finally:
            release()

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

    def _status(self, run_id: str, recorded: str) -> str:
        return _IF_OWNED[recorded][not self.store.is_locked(run_id)] if recorded in _IF_OWNED else recorded
