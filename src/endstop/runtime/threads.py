"""Between sync and async code: a plain function called from the loop, and a coroutine run from plain code."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_threads: dict[object, str] = {}  # the key of each function that is running on a thread


def is_running(key: str) -> bool:
    """Whether a call's thread is still at work. It can outlive its time-out, since a thread cannot be stopped."""
    return key in _threads.copy().values()


async def invoke(function: Callable[[], Any], key: str = "") -> Any:
    """Call a function: an async one on the loop, and any other on a thread of its own."""
    inner = function.func if type(function) is partial else function
    is_async = (type(inner) is FunctionType and inner.__code__.co_flags & inspect.CO_COROUTINE) or (
        inspect.iscoroutinefunction(function)  # the whole answer, which is slow
    )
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
