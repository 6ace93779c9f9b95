"""Scopes, which narrow what part of a pattern may spend and call."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from endstop.core.budget import Budget
from endstop.core.codec import Json
from endstop.core.events import ROOT_ACTOR
from endstop.core.model import Model, ToolSpec
from endstop.core.results import ToolResult


class Search(Protocol):
    """The tool with which a model finds other tools."""

    spec: ToolSpec

    def find(self, query: str, among: Collection[str]) -> Json: ...


class SubTasks(Protocol):
    """Under a policy with frames, works through the one that a call opens, and those that were left open."""

    async def follow(self, run: Any, result: ToolResult) -> ToolResult: ...

    async def end_abandoned(self, run: Any) -> None: ...


@dataclass(eq=False)
class Limit:
    """A scope's budget. The scheduler names it after the first effect that it covers.

    With no budget it limits nothing, and only marks the scope's effects in the journal.
    """

    budget: Budget = field(default_factory=lambda: Budget(steps=None))
    id: str = ""


@dataclass(frozen=True)
class Scope:
    """What a part of a pattern may spend and call.

    `limits` holds the budgets of this scope and of those around it, less the run's own. `tools=None` is all.
    """

    limits: tuple[Limit, ...] = ()
    tools: frozenset[str] | None = None
    actor: str = ROOT_ACTOR
    model: Model | str | None = field(default=None, compare=False)
    reach: frozenset[str] = frozenset()  # every tool that this agent or its callers have, narrowed away or not
    fatal: tuple[str, ...] = ()  # inside a saga, the statuses of a write that end it
    read_only: bool = False
    quiet: bool = False  # its models' replies are not streamed
    until: datetime | None = None  # no write starts after it
    apart: Limit | None = None  # the one of `limits` that marks the innermost attempt, or team member
    undoing: bool = False  # a saga's compensations, which go on when all else has been stopped
    final: bool = False  # the check of what the pattern returned, which can no longer be sent back
    frame: str = ""  # the id of the call that entered the sub-task frame that this is in
    leave: str = ""  # the tool that leaves that frame
    frames: SubTasks | None = field(default=None, compare=False)
    search: Search | None = field(default=None, compare=False)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple([limit.id for limit in self.limits]) if self.limits else ()

    def allows(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools
