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
from datetime import datetime

from endstop.console.history import History, Version, read_history, version_of
from endstop.core import events as ev
from endstop.core.codec import digest
from endstop.core.errors import EndstopError, UsageError
from endstop.core.outcome import Pending, Why, moment
from endstop.journal import Store
from endstop.journal.chain import BrokenChain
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


@dataclass(frozen=True)
class Item:
    """Something pending. `key` is unique across journals, and `signed` holds each role and name that has approved."""

    pending: Pending
    key: str
    agent: str
    since: datetime
    signed: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Seen:
    """`due` is when a resume would get somewhere, unless the shared stream or the halt `blocked_by` still blocks it."""

    version: Version
    agent: str = ""
    items: tuple[Item, ...] = ()
    due: float = math.inf
    blocked_by: str = ""


def items_of(history: History) -> tuple[Item, ...]:
    if not (pending := history.pending):
        return ()
    ledger = history.ledger
    asked = {event.pending: at for _, at, event in history.entries if isinstance(event, ev.Awaiting)}
    return tuple(
        Item(
            each,
            digest([ledger.nonce, each.run_id, each.id]),
            ledger.agent,
            moment(asked.get(each.id, ledger.at)),
            history.signed(each.id),
        )
        for each in pending
    )


class Watcher:
    """Its methods block, and may be called from any thread."""

    def __init__(self, store: Store, policy_of: Callable[[str], Policy | None]) -> None:
        self._store, self._policy_of = store, policy_of
        self._seen: dict[str, Seen] = {}

    def items(self) -> list[Item]:
        """The oldest first."""
        found = [item for seen in self._seen.copy().values() for item in seen.items]
        return sorted(found, key=lambda item: (item.since, item.key))

    def sweep(self) -> dict[str, Seen]:
        """Look at every run that is not over. Gives those that are due."""
        watched = {row.run_id for status in _WATCHED for row in self._store.walk(Where(status))}
        due = {}
        # One that is no longer listed may only have changed its status between two of those queries.
        for run_id in {*watched, *self._seen.copy()}:
            if self.is_due(seen := self.look(run_id)):
                due[run_id] = seen
            elif run_id not in watched and not seen.items:
                self._seen.pop(run_id, None)
        return due

    def look(self, run_id: str) -> Seen:
        version, seen = version_of(self._store, run_id), self._seen.get(run_id)
        if seen is None or not self._still_holds(run_id, seen, version):
            seen = self._read(run_id, version)
        self._seen[run_id] = seen = replace(seen, version=version)
        return seen

    def is_due(self, seen: Seen) -> bool:
        if seen.due > time.time():
            return False
        return not (seen.blocked_by and is_blocking(self._store, seen.blocked_by))

    def _still_holds(self, run_id: str, seen: Seen, now: Version) -> bool:
        """A run at work is not read again from its start for every step that it takes."""
        if seen.version == now:
            return True
        if seen.items or not now.live or seen.version._replace(seq=now.seq) != now:
            return False
        return not any(row.kind in ("Awaiting", "Doubted") for row in self._store.read(run_id, seen.version.seq))

    def _read(self, run_id: str, version: Version) -> Seen:
        if version.status in ("", ERASED):
            return Seen(version)
        try:
            history = read_history(self._store, run_id)
        except (BrokenChain, UsageError) as error:
            logging.getLogger("endstop.console").error("Run %r cannot be read: %s", run_id, error)
            return Seen(version)
        seen = Seen(version, history.ledger.agent, items_of(history))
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
    for _, _, event in reversed(history.entries):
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
        for _, _, event in history.entries:
            if isinstance(event, ev.Requested) and event.effect == "Sleep" and event.id in ledger.open:
                yield event.detail / 1e6
