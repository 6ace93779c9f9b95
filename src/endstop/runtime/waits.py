"""Ways to wait: for a turn inside a run, for a lock across processes, and for a function on a thread."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from endstop.core.outcome import Pending, Why
from endstop.journal.store import Release, Store

P = ParamSpec("P")
T = TypeVar("T")


class Parked(Exception):
    """An effect cannot go on for now. Nothing is delivered, so the pattern stays where it is until a resume."""

    def __init__(self, why: Why, detail: str = "", elsewhere: tuple[Pending, ...] = (), *, again: bool = False):
        super().__init__(detail)
        self.why, self.detail = why, detail
        self.elsewhere = elsewhere  # what other runs wait for, and this one with them
        self.again = again  # what it waited for has come already


class Turns:
    """Reads overlap each other, a write is alone, and those who wait start in the order that they asked."""

    def __init__(self) -> None:
        self._readers = 0
        self._writing = False
        self._queue: deque[tuple[bool, asyncio.Future[None]]] = deque()

    async def take(self, write: bool) -> None:
        if not self._queue and self._enter(write):
            return
        self._queue.append((write, granted := asyncio.get_running_loop().create_future()))
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._admit()
            else:
                self.give_back(write)
            raise

    def give_back(self, write: bool) -> None:
        self._writing, self._readers = False, self._readers - (not write)
        self._admit()

    def _enter(self, write: bool) -> bool:
        if self._writing or (write and self._readers):
            return False
        self._writing, self._readers = write, self._readers + (not write)
        return True

    def _admit(self) -> None:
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


async def see_through(work: Coroutine[Any, Any, T], must_finish: Callable[[], bool] = lambda: True) -> T:
    """If this task is cancelled, `work` is cancelled too or, if it `must_finish`, awaited first."""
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


_threads: dict[object, str] = {}  # the key of each function that is running on a thread


def is_running(key: str) -> bool:
    """Whether a call's thread is still at work. It can outlive its time-out, since a thread cannot be stopped."""
    return key in _threads.copy().values()


async def invoke(function: Callable[[], Any], key: str = "") -> Any:
    """Call a function: an async one on the loop, and any other on a thread of its own."""
    is_async = inspect.iscoroutinefunction(function)
    value = function() if is_async else await _on_thread(function, key)
    try:
        return await value if is_async or inspect.isawaitable(value) else value
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


def _on_thread(function: Callable[[], Any], key: str) -> Awaitable[Any]:
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def work() -> None:
        try:
            ending: tuple[Any, object] = future.set_result, function()
        except (StopIteration, SystemExit) as error:  # a future cannot hold the one, and the other ends only a thread
            ending = future.set_exception, RuntimeError(repr(error))
        except BaseException as error:
            ending = future.set_exception, error
        del _threads[future]
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, *ending)

    _threads[future] = key
    # A daemon, not a pool: a function that hangs must neither starve others nor keep the process alive.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync form of an async method."""

    @wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(*args, **kwargs))

    return wrapper


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """The one sync wrapper. Inside a running loop, as in a notebook, it uses a loop on another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside(work)
    return asyncio.run(work)


def _run_beside(work: Coroutine[Any, Any, T]) -> T:
    from concurrent.futures import ThreadPoolExecutor

    cancels: list[Callable[[], object]] = []

    async def main() -> T:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
        cancels.append(lambda: loop.call_soon_threadsafe(task.cancel))
        return await task

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(contextvars.copy_context().run, asyncio.run, main())
        try:
            return result.result()
        except KeyboardInterrupt:
            for cancel in cancels if not result.done() else ():
                cancel()
            raise
