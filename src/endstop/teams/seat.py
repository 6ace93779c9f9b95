"""The handle that a member gets for one turn. It is a `Run`, so every effect still takes the one path to the gate."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, fields
from typing import Any

from endstop.core.budget import Budget
from endstop.core.errors import UsageError
from endstop.core.messages import Call
from endstop.core.results import ToolResult
from endstop.kernel.ledger import CallRecord
from endstop.kernel.run import Run


@dataclass(eq=False)
class Watch:
    """One turn, as its overseers see it. `after` looks at each result, and ends the turn by raising.

    `outer` is the turn of the role that a nested team fills, and `parents` the messages that this turn answers.
    """

    run: Run
    after: Callable[[Watch, ToolResult], Awaitable[ToolResult]] | None = None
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
        """A pattern that catches the end of its turn gets no further by that."""
        for watch in self.chain():
            if watch.ended:
                raise watch.ended


def marked(run: Run, budget: Budget | None = None) -> Run:
    """A scope that the journal can tell from every other."""
    return run.scope(budget=budget or Budget(steps=None))


def scope_id(run: Run) -> str:
    """The journal's name for a `marked` scope, which it has from its first effect on."""
    return run._scope.limits[-1].id


def run_fields(run: Run) -> dict[str, Any]:
    return {each.name: getattr(run, each.name) for each in fields(Run)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Seat(Run):
    watch: Watch

    @classmethod
    def under(cls, watch: Watch) -> Seat:
        return cls(**run_fields(watch.run), watch=watch)

    def scope(self, **narrower: Any) -> Run:
        if any(narrower.get("actor") in watch.others for watch in self.watch.chain()):
            raise UsageError(f"{self.actor} cannot act as {narrower['actor']}, which is another role of its team.")
        return super().scope(**narrower)

    async def ask(self, *prompt: Any, **options: Any) -> Any:
        self.watch.check()
        return await super().ask(*prompt, **options)

    async def call(self, tool: str | Call, /, **args: object) -> ToolResult:
        self.watch.check()
        result = await super().call(tool, **args)
        for watch in self.watch.chain():
            try:
                result = await watch.after(watch, result) if watch.after and not watch.ended else result
            except Exception as error:
                watch.ended = error
                raise
        return result
