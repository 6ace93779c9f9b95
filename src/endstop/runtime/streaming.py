"""A run's events as an async iterator."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from endstop.core.errors import UsageError
from endstop.core.events import Event, TextDelta
from endstop.core.outcome import Outcome
from endstop.runtime.threads import blocking

_BLOCKING = blocking(asyncio.sleep).__code__  # of every `_sync` twin, which would do the turn and show none of it


async def stream(
    method: Callable[..., Coroutine[Any, Any, Outcome[Any]]], /, *args: Any, **kwargs: Any
) -> AsyncGenerator[Event | TextDelta | Outcome[Any]]:
    """`async for event in stream(agent.run, "task")`, or `send`, `resume` or `replay`. The `Outcome` is last.

    A slow reader does not slow the run. Closing the iterator early interrupts it, and it can be resumed.
    """
    if not callable(method) or getattr(method, "__code__", None) is _BLOCKING:
        raise UsageError("A stream takes an agent's async method and its arguments, as in stream(agent.run, 'Hello.').")
    queue: asyncio.Queue[Event | TextDelta | None] = asyncio.Queue()
    also = kwargs.pop("on_event", None)

    def on_event(event: Event | TextDelta) -> None:
        queue.put_nowait(event)
        if also:
            also(event)

    task = asyncio.ensure_future(method(*args, **kwargs, on_event=on_event))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        yield task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
