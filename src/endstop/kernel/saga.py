"""Sagas (Garcia-Molina and Salem, 1987): when a step fails, the earlier writes are undone in reverse order.

A saga is plain pattern code over the ledger, so it is replayed like any other, and each compensation runs once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from endstop.core.codec import dumps
from endstop.core.decisions import Approve
from endstop.core.effects import Barrier, Effect, Question, ToolCall
from endstop.core.outcome import RolledBack, Stop, Why
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord, lasting_writes
from endstop.gate.ledger import Ledger
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Limit, Scope

R = TypeVar("R")


class StepFailed(Stop):
    """Leaves a saga's block."""


class Saga(Generic[R]):
    """The block of a saga, which is given `inside`.

    `marker` is in the scope of every call made there, which is how the saga finds its writes in the ledger. `scope` is
    the one around it, and `open_sagas` holds the run's sagas from their start until they have ended or been undone.
    """

    def __init__(self, inside: R, marker: Limit, scope: Scope, ledger: Ledger, open_sagas: list["Saga[Any]"]) -> None:
        self._inside, self._marker, self._scope, self._ledger, self._open = inside, marker, scope, ledger, open_sagas
        self._first, self._is_orphaned = len(ledger.finished), False

    async def __aenter__(self) -> R:
        self._open.append(self)
        return self._inside

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit):  # its branch is being closed, and can do no more
            self._is_orphaned = True
        elif error is None and (stop := self._ledger.stop):  # the block caught it, or had just finished
            await self._close(stopped := Stop(stop.why, stop.detail))
            raise stopped
        else:
            await self._close(error)

    @staticmethod
    async def undo_orphans(open_sagas: Sequence["Saga[Any]"]) -> None:
        """Undo the sagas that were open in branches that have lost a race, the latest first."""
        while orphan := next((saga for saga in reversed(open_sagas) if saga._is_orphaned), None):
            orphan._is_orphaned = False
            await orphan._close(Exception("Its branch lost a race."))

    async def _close(self, error: BaseException | None) -> None:
        try:
            if isinstance(error, Exception):
                await self._unwind(error)
        except GeneratorExit:  # the branch that was undoing it has lost a race in turn
            self._is_orphaned = True
            raise
        finally:
            if not self._is_orphaned:
                self._open.remove(self)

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
        """Make a compensating call.

        A tool's author chose its compensation, so that may be a tool which the block itself was not given.
        """
        scope = self._scope
        return await Request(effect, replace(scope, tools=None, actor=actor or scope.actor, undoing=True))

    def _writes(self) -> list[CallRecord]:
        """The block's writes, less compensations and what those have dealt with."""
        since = lasting_writes(self._ledger.finished[self._first :])
        return [call for call in since if self._marker.id in call.proposed.scopes]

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
