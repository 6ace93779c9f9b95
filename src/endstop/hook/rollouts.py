"""How a command of Codex's ended. Its hook is not told, but its log says."""

import asyncio
import json
import os
from contextlib import suppress

from endstop.core.files import open_to_read
from endstop.traces.building import first
from endstop.traces.formats.codex import has_failed

_TAIL_BYTES = 4 * 2**20
_TRIES, _PAUSE_SECONDS = 20, 0.05


async def has_command_failed(log: str, call_id: str, *, wait: bool) -> bool | None:
    """`None` if the log does not say. Codex writes it a moment after it calls the hook, which one can `wait` for."""
    for _ in range(_TRIES if wait else 1):
        if not (call_id and os.path.isfile(log)):
            break
        if (failed := _look(log, call_id)) is not None or not wait:
            return failed
        await asyncio.sleep(_PAUSE_SECONDS)
    return None


def _look(log: str, call_id: str) -> bool | None:
    with open_to_read(log) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        tail = file.read()
    end, mark = len(tail), json.dumps(call_id).encode()
    while (at := tail.rfind(mark, 0, end)) >= 0:
        end, line_end = tail.rfind(b"\n", 0, at) + 1, tail.find(b"\n", at)
        with suppress(ValueError):  # a line that is cut, at either end of the tail
            payload = first(json.loads(tail[end : line_end if line_end >= 0 else None]), "payload")
            event = first(payload, "item") or payload
            if first(event, "call_id", "id") == call_id and (
                first(event, "exit_code") is not None or "changes" in event
            ):
                return has_failed(event)
    return None
