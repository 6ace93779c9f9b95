"""What an agent's log says of a call, where its hook is not told. The log may be written a moment after the event."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from endstop.core.codec import Json
from endstop.core.files import open_to_read
from endstop.traces.building import first
from endstop.traces.formats.claude_code import is_refused
from endstop.traces.formats.codex import has_failed

_TAIL_BYTES = 4 * 2**20
_SUB_AGENTS = 16  # whose logs are searched, latest first
_TRIES, _PAUSE_SECONDS = 20, 0.05


async def has_command_failed(log: str, call_id: str, *, wait: bool) -> bool | None:
    """How a command of Codex's ended, or `None` if the log does not say."""

    def look() -> bool | None:
        for line in _lines_about(log, call_id):
            event = first(payload := first(line, "payload"), "item") or payload
            is_end = first(event, "exit_code") is not None or first(event, "changes") is not None
            if is_end and first(event, "call_id", "id") == call_id:
                return has_failed(event)
        return None

    return await _poll(look, wait) if call_id and os.path.isfile(log) else None


async def was_declined(log: str, call_id: str, *, wait: bool) -> bool | None:
    """Whether a call of Claude Code's was refused before it ran, or `None` if the log has no result for it."""

    def look() -> bool | None:
        others = sorted(Path(log).with_suffix("").glob("subagents/**/*.jsonl"), key=os.path.getmtime, reverse=True)
        for line in (line for file in (Path(log), *others[:_SUB_AGENTS]) for line in _lines_about(file, call_id)):
            content = first(first(line, "message"), "content")
            for part in content if type(content) is list else ():
                if first(part, "tool_use_id") == call_id:
                    return is_refused(line, part)
        return None

    return await _poll(look, wait) if call_id and os.path.isfile(log) else None


async def _poll(look: Callable[[], bool | None], wait: bool) -> bool | None:
    for _ in range(_TRIES if wait else 0):
        if (found := look()) is not None:
            return found
        await asyncio.sleep(_PAUSE_SECONDS)
    return look()


def _lines_about(log: str | Path, call_id: str) -> Iterator[Json]:
    """The lines near a log's end that hold a call's id, latest first."""
    with open_to_read(log) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        tail = file.read()
    end, mark = len(tail), json.dumps(call_id).encode()
    while (at := tail.rfind(mark, 0, end)) >= 0:
        end, line_end = tail.rfind(b"\n", 0, at) + 1, tail.find(b"\n", at)
        with suppress(ValueError):  # a line that is cut, at either end of the tail
            yield json.loads(tail[end : line_end if line_end >= 0 else None])
