"""Between sync and async code: a plain function called from the loop, and a coroutine run from plain code."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def invoke(
    function: Callable[[], Any],
    *,
    is_async: bool = False,
    seconds: float | None = None,
    started: Callable[[Future[Any]], object] = lambda thread: None,
) -> Any:
    """Call a function: an async one on the loop, and any other on a thread of its own, which `started` is given.

    After `seconds` it raises `TimeoutError`. An async function is then cancelled, but a thread runs on.
    """
    if seconds is not None:
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await invoke(function, is_async=is_async, started=started)
        except TimeoutError:
            if deadline.expired():
                raise TimeoutError(f"no result after {seconds:g} seconds") from None
            raise
    try:
        if is_async or inspect.iscoroutinefunction(function):
            return await function()
        started(thread := _start_thread(function))
        value = await asyncio.wrap_future(thread)
        return await value if inspect.isawaitable(value) else value
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


def _start_thread(function: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except (StopIteration, SystemExit) as error:  # a future cannot hold the one, and the other ends only a thread
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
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
