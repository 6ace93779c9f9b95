"""What the proxy holds in memory about a client's connection, and about each call that it makes."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from endstop.core.codec import Json
from endstop.core.results import ToolResult
from endstop.integrations.mcp.callers import Caller
from endstop.integrations.mcp.catalog import Listed
from endstop.journal.store import Release

_MAX_LOST = 20  # a repeat of one that is forgotten is put to a person


@dataclass(eq=False)
class Connection:
    """One client and its run. `lost` are its writes whose answers it never got."""

    run_id: str
    caller: Caller
    session_id: str = ""
    release: Release | None = None
    requests: int = 0
    used: float = 0.0
    has_waited: bool = False
    tasks: set[asyncio.Task[ToolResult]] = field(default_factory=set)
    last_write: "Exchange | None" = None
    lost: deque["Exchange"] = field(default_factory=lambda: deque(maxlen=_MAX_LOST))


class Call(NamedTuple):
    """A call as its client made it. `prefix` is the same for an identical one, from any connection of that caller."""

    connection: Connection
    tool: str
    args: dict[str, Json]
    prefix: str


class Record(NamedTuple):
    """A write that may have been sent, or a call that `waits` for approval, in that run and `since` that time."""

    key: str
    run_id: str
    since: int
    waits: bool


@dataclass(eq=False)
class Exchange:
    """One call's way through the gate, in a task that can outlast its request. Delivery removes its `records`."""

    call: Call
    listed: Listed | None
    progress: ProgressFnT | None
    records: list[Record] = field(default_factory=list)
    is_lost: bool = False
    wrote: bool = False
    answer: types.CallToolResult | None = None
    task: asyncio.Task[ToolResult] = field(init=False)

    @property
    def happened(self) -> bool:
        task = self.task
        return task.done() and not task.cancelled() and not task.exception() and task.result().happened
