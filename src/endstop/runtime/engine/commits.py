"""Group commit: the rows that all runs append in one pass of an event loop go to their store in one transaction."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from endstop.core.errors import JournalError
from endstop.journal.store import Share, Store


class Writer(Protocol):
    failure: JournalError | None


at_work: set[object] = set()  # what this process is driving, and so may add to a commit


class Batch:
    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        self._key = self._store, self._loop = store, loop
        self.shares: dict[Share, Writer] = {}
        self.durable = self.closed = self.scheduled = False
        self._waiters: list[asyncio.Future[None]] = []

    @staticmethod
    def current(store: Store) -> "Batch":
        key = store, asyncio.get_running_loop()
        return _open.get(key) or _open.setdefault(key, Batch(*key))

    def schedule(self) -> None:
        """Have this batch committed in the loop's next pass, unless someone has flushed it by then."""
        self.scheduled = True
        if not (self.closed or self._key in _due):
            _due.add(self._key)
            self._loop.call_soon(_flush_open, self._key)

    def flushed(self) -> asyncio.Future[None]:
        # One future each, since cancelling a shared one would cancel every run that waits on it.
        self._waiters.append(waiter := self._loop.create_future())
        return waiter

    def flush(self) -> None:
        if self.closed:
            return
        self.closed = True
        del _open[self._key]
        failure: JournalError | None = JournalError("The process was interrupted during a commit. Resume the run.")
        refused: Mapping[Share, JournalError] = {}
        try:
            refused = self._store.commit_group(list(self.shares), durable=self.durable)
            failure = None
        except JournalError as error:
            failure = error
        finally:
            for share, error_of_share in (dict.fromkeys(self.shares, failure) if failure else refused).items():
                self.shares[share].failure = error_of_share
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self.shares, self._waiters = {}, []


_Key = tuple[Store, asyncio.AbstractEventLoop]
_open: dict[_Key, Batch] = {}
_due: set[_Key] = set()


def _flush_open(key: _Key) -> None:
    _due.discard(key)
    if (batch := _open.get(key)) and batch.scheduled:
        batch.flush()
