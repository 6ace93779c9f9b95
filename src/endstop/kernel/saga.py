"""Sagas (Garcia-Molina and Salem, 1987): when a step fails, the earlier writes are undone in reverse order.

A saga is plain pattern code over the ledger, so it is replayed like any other, and each compensation runs once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from endstop.core.codec import dumps
from endstop.core.decisions import Approve
from endstop.core.effects import Barrier, Effect, Question, ToolCall
from endstop.core.outcome import RolledBack, Stop, Why
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord, lasting_writes
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Limit

if TYPE_CHECKING:
    from endstop.kernel.run import Run


class StepFailed(Stop):
    """Leaves a saga's block."""


class Saga:
    """`marker` is in the scope of every call made inside, which is how the saga finds its writes in the ledger."""

    def __init__(self, outside: Run, inside: Run, marker: Limit) -> None:
        self._outside, self._inside, self._marker = outside, inside, marker
        self._first = len(outside.calls)

    async def __aenter__(self) -> Run:
        self._outside._open_sagas.add(self)
        return self._inside

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None and (stop := self._outside._ledger.stop):  # the block caught it, or had just finished
                await self._unwind(stopped := Stop(stop.why, stop.detail))
                raise stopped
            if isinstance(error, Exception):  # and not a branch that is being closed, which can do no more
                await self._unwind(error)
        finally:
            self._outside._open_sagas.remove(self)

    async def _unwind(self, error: Exception) -> None:
        await self._perform(Barrier())  # a write that a lost race left running must be undone too
        fates: dict[str, list[str]] = {}
        for call in reversed(self._writes()):
            fates.setdefault(await self._undo(call), []).append(call.tool)
        summary = " ".join(f"{fate}: {', '.join(tools)}." for fate, tools in fates.items()) or "Nothing was written."
        if isinstance(error, StepFailed):
            # Only a clean rollback may pass for a tool's "nothing happened".
            ending = RolledBack if fates.keys() <= {_UNDONE} else Stop
            raise ending(Why.ROLLED_BACK, f"{error.detail} {summary}") from None
        error.add_note(summary)

    async def _perform(self, effect: Effect, actor: str = "") -> Any:
        """A tool's author chose its compensation, so that may be a tool which the block itself was not given."""
        scope = self._outside._scope
        return await Request(effect, replace(scope, tools=None, actor=actor or scope.actor, undoing=True))

    def _writes(self) -> list[CallRecord]:
        """Less those that a saga within this one has dealt with, and the calls with which it did."""
        since = self._outside.calls[self._first :]
        return lasting_writes([call for call in since if self._marker.id in call.proposed.scopes])

    async def _undo(self, call: CallRecord) -> str:
        if not (call.result and (undo := call.result.undo)):
            return "Not reversible"
        while True:
            problem = "Its compensate hook failed."
            if undo.tool:
                result: ToolResult = await self._perform(ToolCall(undo.tool, undo.args, undoes=call.id), call.actor)
                if result.happened:
                    return _UNDONE
                problem = f"{undo.tool}({dumps(undo.args)}) gave: {result.text}"
            text = (
                f"{call.tool}({dumps(call.args)}) happened and could not be undone. {problem} "
                "Approve to try again, or reject to take it over yourself."
            )
            while not (decision := await self._perform(Question(text, "operator", approval=True))).by:
                pass  # it expired, and somebody still has to look
            if not isinstance(decision, Approve):
                return "Left to a person"


_UNDONE = "Undone"
