"""Watches one turn of a member. It can end the turn, and each effect that it lets by still goes to the gate."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from endstop.core.budget import Budget
from endstop.core.effects import Effect, ModelCall, ToolCall
from endstop.core.errors import UsageError
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord
from endstop.kernel.run import Run, Watcher
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope


@dataclass(eq=False)
class Watch:
    """One turn, as its overseers see it. `after` looks at each result, and ends the turn by raising.

    `outer` is the turn of the role that a nested team fills, and `parents` the messages that this turn answers.
    """

    run: Run
    after: Callable[[Watch, ToolResult], Awaitable[ToolResult]]
    others: frozenset[str] = frozenset()
    parents: tuple[str, ...] = ()
    outer: Watch | None = None
    ended: Exception | None = None
    reviewed: int = 0
    _first: int = field(init=False)

    def __post_init__(self) -> None:
        self._first = len(self.run.calls)

    @property
    def calls(self) -> list[CallRecord]:
        """Every call made in the turn, by whatever route: the journal lists the scopes that enclose each."""
        scope = scope_id(self.run)
        return [call for call in self.run.calls[self._first :] if scope in call.proposed.scopes]

    def chain(self) -> list[Watch]:
        return [self, *(self.outer.chain() if self.outer else ())]

    def check(self) -> None:
        """Raise if the turn was ended. A pattern that catches the end of its turn gets no further by that."""
        for watch in self.chain():
            if watch.ended:
                raise watch.ended

    async def perform(self, effect: Effect, scope: Scope) -> Any:
        if any(scope.actor in watch.others for watch in self.chain()):
            raise UsageError(f"{self.run.actor} cannot act as {scope.actor}, which is another role of its team.")
        if isinstance(effect, ModelCall | ToolCall):
            self.check()
        return await Request(effect, scope)

    async def seen(self, result: ToolResult) -> ToolResult:
        for watch in self.chain():
            try:
                result = result if watch.ended else await watch.after(watch, result)
            except Exception as error:
                watch.ended = error
                raise
        return result


def watched(run: Run, watcher: Watcher) -> Run:
    return replace(run, _watcher=watcher)


def watch_of(run: Run) -> Watch | None:
    return run._watcher if isinstance(run._watcher, Watch) else None


def distinct_scope(run: Run, budget: Budget | None = None) -> Run:
    """A scope that the journal can tell from every other."""
    return run.scope(budget=budget or Budget(steps=None))


def scope_id(run: Run) -> str:
    """The journal's name for a `distinct_scope` scope, which it has from its first effect on."""
    return run._scope.limits[-1].id
