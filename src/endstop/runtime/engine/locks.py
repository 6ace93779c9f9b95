"""Ways to wait: for a resume, for a lock in a run or across processes, and for work that must finish."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from endstop.core.outcome import Pending, Why
from endstop.journal.store import Release, Store

T = TypeVar("T")


class Suspended(Exception):
    """An effect cannot go on for now. Nothing is delivered, so the pattern stays where it is until a resume."""

    def __init__(self, why: Why, detail: str = "", elsewhere: tuple[Pending, ...] = (), *, holder: str = ""):
        super().__init__(detail)
        self.why, self.detail = why, detail
        self.elsewhere = elsewhere  # what other runs wait for, and this one with them
        self.holder = holder  # the run whose unsettled write holds the state that this one shares


class ReadWriteLock:
    """A fair readers-writer lock.

    Readers overlap each other, a writer is alone, and those who wait start in the order that they asked.
    """

    def __init__(self) -> None:
        self._readers = 0
        self._writing = False
        self._queue: deque[tuple[bool, asyncio.Future[None]]] = deque()

    async def acquire(self, write: bool) -> None:
        if not self._queue and self._enter(write):
            return
        self._queue.append((write, granted := asyncio.get_running_loop().create_future()))
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._wake()
            else:
                self.release(write)
            raise

    def release(self, write: bool) -> None:
        self._writing, self._readers = False, self._readers - (not write)
        self._wake()

    def _enter(self, write: bool) -> bool:
        if self._writing or (write and self._readers):
            return False
        self._writing, self._readers = write, self._readers + (not write)
        return True

    def _wake(self) -> None:
        while self._queue and (self._queue[0][1].cancelled() or self._enter(self._queue[0][0])):
            if not (granted := self._queue.popleft()[1]).cancelled():
                granted.set_result(None)


async def acquire(store: Store, name: str, *, shared: bool = False, seconds: float | None = None) -> Release | None:
    """Take a lock of the store's when it comes free, or give `None` after `seconds`."""
    pause, began = 0.001, time.monotonic()
    while (release := store.try_lock(name, shared=shared)) is None:
        if seconds is not None and time.monotonic() - began >= seconds:
            break
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return release


_queues: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()


async def queue_for(store: Store, name: str, *, shared: bool = False) -> Release:
    """Take a lock, however long that takes. Of the tasks that wait for it only the first asks the store, in turn."""
    async with _queues.setdefault((asyncio.get_running_loop(), store, name), asyncio.Lock()):
        release = await acquire(store, name, shared=shared)
    assert release
    return release


async def shielded(work: Coroutine[Any, Any, T], must_finish: Callable[[], bool] = lambda: True) -> T:
    """Await `work`. If this task is cancelled, `work` is cancelled too or, if it `must_finish`, awaited first."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
            if not must_finish():
                task.cancel()
    if cancelled:
        if not task.cancelled():
            task.exception()
        raise cancelled
    return task.result()
