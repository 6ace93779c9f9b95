"""Group commit: the rows that all runs append in one pass of an event loop go to their store in one transaction."""

import asyncio
from typing import Protocol

from endstop.core.errors import JournalError
from endstop.journal.chain import Row
from endstop.journal.store import Store, Summary


class Writer(Protocol):
    failure: JournalError | None


class Batch:
    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        self._store, self._loop = store, loop
        self.rows: list[Row] = []
        self.summaries: list[Summary] = []
        self.writers: set[Writer] = set()
        self.durable = self.closed = self._scheduled = False
        self._waiters: list[asyncio.Future[None]] = []

    @staticmethod
    def current(store: Store) -> "Batch":
        key = store, asyncio.get_running_loop()
        return _open.get(key) or _open.setdefault(key, Batch(*key))

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self.flush)

    def flushed(self) -> asyncio.Future[None]:
        # One future each, since cancelling a shared one would cancel every run that waits on it.
        self._waiters.append(waiter := self._loop.create_future())
        return waiter

    def flush(self) -> None:
        if self.closed:
            return
        self.closed = True
        del _open[self._store, self._loop]
        failure: JournalError | None = JournalError("The process was interrupted during a commit. Resume the run.")
        try:
            self._store.commit(self.rows, self.summaries, durable=self.durable)
            failure = None
        except JournalError as error:
            failure = error
        finally:
            for writer in self.writers if failure else ():
                writer.failure = failure
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
            self.rows, self.summaries, self.writers, self._waiters = [], [], set(), []


_open: dict[tuple[Store, asyncio.AbstractEventLoop], Batch] = {}
