"""Finds, in the journal alone, what waits for people and which runs could move.

Nothing here needs to outlive the process, and no run needs to tell it anything: a crash loses nothing, and runs that
other processes make are seen too.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from endstop.console.history import History, IndexedRuns, Version, version_of
from endstop.console.pending_items import Item, items_of
from endstop.core import events as ev
from endstop.core.errors import EndstopError, UsageError
from endstop.core.outcome import Why
from endstop.journal.chain import BrokenChain, unseal
from endstop.journal.index import ERASED, Where
from endstop.policy import Policy
from endstop.runtime.engine.blockers import blocker_of, is_blocking
from endstop.runtime.engine.log import RUNNING, WRITING

MAX_FRUITLESS = 3  # resumes in a row that got nowhere; the run may be what kills the server

_WATCHED = (
    RUNNING,
    WRITING,
    Why.AWAITING_APPROVAL,
    Why.AWAITING_ANSWER,
    Why.IN_DOUBT,
    Why.HALTED,
    Why.WRITES_HALTED,
    Why.SLEEPING,
    Why.INTERRUPTED,
)
_PROGRESS = ev.Said | ev.Replied | ev.Returned | ev.Completed | ev.Decided
_ASKING = ("Awaiting", "Doubted")
_ROUTINE = ev.Proposed | ev.Bound | ev.Fetched | ev.Synced | ev.Counted | ev.Admitted | ev.Returned | ev.Resumed
_CLOCK_SLACK = 5_000_000  # microseconds by which an event's time may lag its commit, as this machine sees it


@dataclass(frozen=True)
class RunSnapshot:
    """What the watcher last found of a run.

    `due` is when a resume would get somewhere, unless the shared stream or the halt `blocked_by` still blocks it.

    `is_gated` marks a run that a `Gate` keeps, and that has no decision to take up and no write in doubt.
    """

    version: Version
    agent: str = ""
    versions: ev.Versions | None = None
    items: tuple[Item, ...] = ()
    due: float = math.inf
    blocked_by: str = ""
    is_gated: bool = False


class Watcher:
    """Follows the runs that are not over. Its methods block, and may be called from any thread."""

    def __init__(self, runs: IndexedRuns, policy_of: Callable[[str], Policy | None]) -> None:
        self._runs, self._store, self._policy_of = runs, runs.store, policy_of
        self._seen: dict[str, RunSnapshot] = {}
        self._last_sweep = 0

    def items(self) -> list[Item]:
        """What can still be decided, the oldest first."""
        found = [item for seen in self._seen.copy().values() for item in seen.items if not item.has_expired]
        return sorted(found, key=lambda item: (item.since, item.key))

    def sweep(self) -> dict[str, RunSnapshot]:
        """Look at every run that is not over. Gives those that are due."""
        began = time.time_ns() // 1000
        watched = {row.run_id for status in _WATCHED for row in self._store.walk(Where(status))}
        due = {}
        # One that is no longer listed may only have changed its status between two of those queries.
        for run_id in {*watched, *self._seen.copy()}:
            if self.is_due(seen := self.look(run_id)):
                due[run_id] = seen
            elif run_id not in watched and not seen.items:
                self._seen.pop(run_id, None)
        self._last_sweep = began - _CLOCK_SLACK
        return due

    def look(self, run_id: str) -> RunSnapshot:
        version, seen = version_of(self._store, run_id), self._seen.get(run_id)
        if seen is None and self._is_only_writing(run_id, version):
            seen = RunSnapshot(version, is_gated=True)
        elif seen is None or not self._is_current(run_id, seen, version):
            seen = self._read(run_id, version)
        self._seen[run_id] = seen = replace(seen, version=version)
        return seen

    def is_due(self, seen: RunSnapshot) -> bool:
        if seen.due > time.time():
            return False
        return not (seen.blocked_by and is_blocking(self._store, seen.blocked_by))

    def _is_only_writing(self, run_id: str, version: Version) -> bool:
        """Whether a gated run that the last sweep passed over has a write out, and has asked nobody since."""
        if not (self._last_sweep and version.live and version.status == WRITING):
            return False
        count = 16
        while True:
            rows = list(self._store.read(run_id, max(version.seq - count, 0)))
            if any(row.kind in _ASKING and row.at >= self._last_sweep for row in rows):
                return False
            if not rows or count >= version.seq or rows[0].at < self._last_sweep:
                return True
            count *= 4

    def _is_current(self, run_id: str, seen: RunSnapshot, now: Version) -> bool:
        """Whether the last reading of a run is still good.

        A run is not read again from its start for every step that it takes.
        """
        if seen.version == now:
            return True
        if seen.is_gated:
            is_same = now.status not in ("", ERASED) and (now.live or now.status != WRITING)
        else:
            is_same = now.live and seen.version.live and now.status == seen.version.status and not seen.items
        if not is_same or now.note != seen.version.note or now.seq < seen.version.seq:
            return False
        rows, waiting = self._store.read(run_id, seen.version.seq), {item.effect for item in seen.items}
        if not waiting:
            return not any(row.kind in _ASKING for row in rows)
        return all(
            isinstance(it := unseal(row).event, _ROUTINE) and getattr(it, "id", "") not in waiting for row in rows
        )

    def _read(self, run_id: str, version: Version) -> RunSnapshot:
        if version.status in ("", ERASED):
            return RunSnapshot(version)
        try:
            with self._runs.history(run_id) as history:
                return self._assess(history, version)
        except (BrokenChain, UsageError) as error:
            logging.getLogger("endstop.console").error("Run %r cannot be read: %s", run_id, error)
            return RunSnapshot(version)

    def _assess(self, history: History, version: Version) -> RunSnapshot:
        items = items_of(history)
        is_settled = not history.unread and all(item.pending.kind != "doubt" for item in items)
        seen = RunSnapshot(version, history.ledger.agent, history.ledger.versions, items)
        seen = replace(seen, is_gated=bool(history.ledger.owner) and is_settled)
        if history.live or history.unread or history.ledger.owner:
            return replace(seen, due=0) if history.unread and not history.live else seen
        if history.ledger.is_listening or _fruitless(history) >= MAX_FRUITLESS:
            return seen
        status = history.log.status()
        if status == Why.WRITES_HALTED or (status == Why.IN_DOUBT and not history.ledger.write):
            return replace(seen, due=0, blocked_by=self._blocker(history))
        return replace(seen, due=min(_times_due(history), default=math.inf))

    def _blocker(self, history: History) -> str:
        with suppress(EndstopError):  # the resume reports a context that no longer fits
            return blocker_of(history.log, self._policy_of(history.ledger.agent))
        return ""


def _fruitless(history: History) -> int:
    count = 0
    for _, _, event in reversed(history.index.entries):
        if isinstance(event, _PROGRESS):
            break
        count += isinstance(event, ev.Resumed)
    return count


def _times_due(history: History) -> Iterator[float]:
    ledger, status = history.ledger, history.log.status()
    if status in (RUNNING, Why.INTERRUPTED):
        yield 0
    if status in (Why.SLEEPING, Why.AWAITING_APPROVAL, Why.AWAITING_ANSWER):
        yield from (each.expires.timestamp() for each in history.pending if each.expires)
        for _, _, event in (entry for id in ledger.open for entry in history.index.effects.get(id, ())):
            if isinstance(event, ev.Requested) and event.effect == "Sleep":
                yield event.detail / 1e6
