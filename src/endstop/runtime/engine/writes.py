"""Calls that change the world. The intent is on disk first, and an unknown outcome blocks until it is resolved."""

import logging
from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.decisions import Resolve
from endstop.core.effects import ToolCall
from endstop.core.errors import PolicyError
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import OpenWrite
from endstop.kernel.scope import Scope
from endstop.policy.machine import explain
from endstop.runtime.engine.execution import (
    Unknown,
    Unusable,
    execute,
    failure,
    rebind,
    result_of,
    run_hook,
    screen_result,
    storable,
    thread_key,
)
from endstop.runtime.engine.session import Session
from endstop.runtime.threads import is_running
from endstop.tools.tool import AnyTool


async def carry_out(
    session: Session, scope: Scope, call: CallRecord, tool: AnyTool, args: dict[str, Any], now: int
) -> None:
    """The caller holds the turn, and has just authorised the call at `now`."""
    policy, shared = session.setup.policy, session.shared
    rules = policy.tools.get(call.tool) if policy else None
    intent = ev.Admitted(
        call.id, session.setup.effects[call.tool], bool(rules and rules.returns), shared.stream if shared else ""
    )
    session.writing = call.id
    try:
        session.append(intent, at=now, durable=True)
        if shared:
            shared.publish(held=True)
        await session.log.commit(may_block=True)
        await _execute(session, scope, call, tool, args, tried=False)
    finally:
        session.writing = ""
    if session.ledger.write:
        session.check_going(scope, for_call=True)


async def recover(session: Session) -> None:
    """Settle the open write if that can be done: by a person's word, by trying it again, or by its tool's hook."""
    await session.turns.take(write=True)
    try:
        if (write := session.ledger.write) is None:
            return
        assert write.call.admitted
        if write.call.admitted.shared not in ("", session.shared and session.shared.stream):
            raise PolicyError(
                f"Run {session.ledger.run_id!r} has a write in doubt that holds {write.call.admitted.shared}, which "
                "this policy does not share. Resolve and resume the run under its old policy first."
            )
        async with session.shared_turn(write=True):
            session.check_time()
            session.writing = write.call.id
            await _recover(session, write)
    finally:
        session.writing = ""
        session.turns.give_back(write=True)


async def _recover(session: Session, write: OpenWrite) -> None:
    call = write.call
    scope, tool = Scope(actor=call.actor), session.setup.tools.get(call.tool)
    if not (write.doubt or write.resolution):
        repeatable = call.admitted and call.admitted.effect == session.setup.effects.get(call.tool) == "idempotent"
        if tool and repeatable and (args := rebind(tool, call)) is not None:
            await _execute(session, scope, call, tool, args, tried=True)
            return
        session.append(ev.Doubted(call.id, write.reason))
    if (resolution := write.resolution or await _reconcile(session, scope, call)) is None:
        return
    if resolution.done:
        await _settle(session, scope, call, _confirmed(session, call, resolution))
    elif write.doubt and write.doubt.halted:  # it did happen, so a person has reversed it, and it must not run again
        await _settle(session, scope, call, failure(session, call, "An operator has reversed this call."))
    else:
        session.append(ev.Released(call.id))
        if session.shared:
            session.shared.publish()


async def _execute(
    session: Session, scope: Scope, call: CallRecord, tool: AnyTool, args: dict[str, Any], *, tried: bool
) -> None:
    assert call.admitted
    try:
        result = await execute(session, scope, call, tool, args, tried=tried)
    except Unusable as error:
        if call.admitted.typed and session.mode == "enforce":
            reason = f"{error}. The call happened, and the policy needs its result."
            session.append(ev.Doubted(call.id, reason, halted=True))
            return
        result = result_of(session, call, "withheld", reason=str(error))
    except Unknown as error:
        screened, refusal = await screen_result(session, scope, call, failure(session, call, str(error)))
        reason = f"{call.tool} raised an error that is withheld: {explain([refusal])}" if refusal else screened.reason
        session.append(ev.Doubted(call.id, reason))
        if (resolution := await _reconcile(session, scope, call)) is None:
            return
        result = _confirmed(session, call, resolution) if resolution.done else failure(session, call, str(error))
    await _settle(session, scope, call, result)


async def _reconcile(session: Session, scope: Scope, call: CallRecord) -> Resolve | None:
    write, tool = session.ledger.write, session.setup.tools.get(call.tool)
    assert write and write.doubt
    if not (tool and tool.reconcile) or write.doubt.halted or write.pending in session.reconciled:
        return None
    if is_running(thread_key(session, call)):  # "it did not happen" could still stop being true
        return None
    session.reconciled.add(write.pending)
    await session.log.commit()
    try:
        if (said := await run_hook(session, scope, call, tool, tool.reconcile)) is None:
            return None
        if not isinstance(said, Resolve):
            raise TypeError(f"it must return a Resolve or None, not a {type(said).__name__}")
        resolution = replace(said, result=storable(session, said.result), by="reconcile")
    except Exception as error:
        cause = write.reason.partition(_HOOK_FAILED)[0]
        session.append(ev.Doubted(call.id, f"{cause}{_HOOK_FAILED}{session.setup.describe(error)}"))
        return None
    if write.resolution is None:  # a person who answered meanwhile has the last word
        session.append(ev.Decided(write.pending, resolution))
    return write.resolution


_HOOK_FAILED = " Its reconcile hook failed: "


def _confirmed(session: Session, call: CallRecord, resolution: Resolve) -> ToolResult:
    result = result_of(session, call, "ok", resolution.result)
    if resolution.result is not None:
        return result
    return replace(result, notes=(*result.notes, "The call was interrupted, and has been confirmed as done."))


async def leave_out(session: Session, scope: Scope, call: CallRecord, now: int) -> None:
    """A dry run's write: its prediction, if it has one, stands in for its result."""
    session.append(ev.Admitted(call.id, session.setup.effects[call.tool], dry=True), at=now)
    result = result_of(session, call, "ok", call.predicted.prediction if call.predicted else None)
    notes = (*result.notes, "This is a dry run, so the call was not really made. Go on as if it had succeeded.")
    await _settle(session, scope, call, replace(result, notes=notes))


async def _settle(session: Session, scope: Scope, call: CallRecord, result: ToolResult) -> None:
    tool = session.setup.tools.get(call.tool)
    if tool and tool.compensate and result.happened and (undo := await _undo(session, scope, call, tool, result)):
        result = replace(result, undo=undo)
    result, refusal = await screen_result(session, scope, call, result)
    breaches = session.log.preview(call, result, call.admitted_at)
    if breaches and session.mode == "enforce":
        reason = f"{call.tool} happened, but the policy cannot accept its result: {explain(breaches)}"
        session.append(ev.Doubted(call.id, reason, halted=True, value=result.value))
        return
    session.shadow(call.id, breaches, "deny")
    shown = result.withheld(explain([refusal])) if refusal else result
    session.append(ev.Returned(call.id, shown, result.value if refusal else None, unapplied=bool(breaches)))
    if session.shared:
        session.shared.publish()


async def _undo(session: Session, scope: Scope, call: CallRecord, tool: AnyTool, result: ToolResult) -> ToolCall | None:
    """Worked out now and journalled, so that undoing needs neither this code nor a result that a guard withheld."""
    assert tool.compensate
    if session.mode == "dry_run" and not call.predicted:
        return None
    try:
        undo = await run_hook(session, scope, call, tool, tool.compensate, result.value)
        return ToolCall(str(undo.tool), storable(session, dict(undo.args)))
    except Exception as error:
        logging.getLogger("endstop").error("%s's compensate hook: %s", call.tool, session.setup.describe(error))
        return ToolCall("", {})
