"""A run's events as an async iterator."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from endstop.core.events import Event, TextDelta
from endstop.core.outcome import Outcome


async def stream(
    method: Callable[..., Coroutine[Any, Any, Outcome[Any]]], /, *args: Any, **kwargs: Any
) -> AsyncGenerator[Event | TextDelta | Outcome[Any]]:
    """`async for event in stream(agent.run, "task")`, or `send`, `resume` or `replay`. The `Outcome` is last.

    A slow reader does not slow the run. Closing the iterator early interrupts it, and it can be resumed.
    """
    queue: asyncio.Queue[Event | TextDelta | None] = asyncio.Queue()
    task = asyncio.ensure_future(method(*args, **kwargs, on_event=queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        yield task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
