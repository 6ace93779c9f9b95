"""Calls that change the world. The intent is on disk first, and an unknown outcome blocks until it is resolved."""

from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.decisions import Resolve
from endstop.core.errors import PolicyError
from endstop.core.results import ToolResult
from endstop.kernel.ledger import CallRecord, OpenWrite
from endstop.kernel.scope import Scope
from endstop.policy.machine import explain
from endstop.runtime.execution import Unknown, Unusable, execute, failure, rebind, run_hook, screen_result, storable
from endstop.runtime.session import Session
from endstop.runtime.waits import still_running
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
        await session.log.commit()
        await _execute(session, scope, call, tool, args, tried=False)
    finally:
        session.writing = ""
    if session.ledger.write:
        session.check_going(for_call=True)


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
        await _confirm(session, scope, call, resolution)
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
        if call.admitted.typed:
            session.append(
                ev.Doubted(call.id, f"{error}. The call happened, and the policy needs its result.", halted=True)
            )
            return
        result = ToolResult(call.tool, "withheld", reason=str(error), call_id=call.proposed.call_id)
    except Unknown as error:
        session.append(ev.Doubted(call.id, str(error)))
        if (resolution := await _reconcile(session, scope, call)) is None:
            return
        if resolution.done:
            await _confirm(session, scope, call, resolution)
            return
        result = failure(session, call, str(error))
    await _settle(session, scope, call, result)


async def _reconcile(session: Session, scope: Scope, call: CallRecord) -> Resolve | None:
    write, tool = session.ledger.write, session.setup.tools.get(call.tool)
    assert write and write.doubt
    # While the call's own thread still runs, "it did not happen" could stop being true.
    if (
        write.doubt.halted
        or write.pending in session.reconciled
        or f"{session.ledger.nonce} {call.id}" in still_running
    ):
        return None
    if not (tool and tool.reconcile) or (args := rebind(tool, call)) is None:
        return None
    session.reconciled.add(write.pending)
    await session.log.commit()
    try:
        said = await run_hook(session, scope, call, tool, tool.reconcile, args)
        if said is None:
            return None
        if not isinstance(said, Resolve):
            raise TypeError(f"it must return a Resolve or None, not a {type(said).__name__}")
        resolution = replace(said, result=storable(session, said.result), by="reconcile")
    except Exception as error:
        session.append(
            ev.Doubted(call.id, f"{write.reason} Its reconcile hook failed: {session.setup.describe(error)}")
        )
        return None
    session.append(ev.Decided(write.pending, resolution))
    return resolution


async def _confirm(session: Session, scope: Scope, call: CallRecord, resolution: Resolve) -> None:
    notes = ("The call was interrupted, and has been confirmed as done.",) if resolution.result is None else ()
    result = ToolResult(call.tool, "ok", resolution.result, notes=notes, call_id=call.proposed.call_id)
    await _settle(session, scope, call, result)


async def _settle(session: Session, scope: Scope, call: CallRecord, result: ToolResult) -> None:
    result, refusal = await screen_result(session, scope, call, result)
    machine, attempt = session.log.machine, session.log.attempt(call, call.admitted_at)
    if machine and result.happened and (breaches := machine.succeed(attempt, result.value, keep=False)):
        reason = f"{call.tool} happened, but the policy cannot accept its result: {explain(breaches)}"
        session.append(ev.Doubted(call.id, reason, halted=True, value=result.value))
        return
    if refusal:
        session.append(ev.Returned(call.id, result.withheld(explain([refusal])), hidden=result.value))
    else:
        session.append(ev.Returned(call.id, result))
    if session.shared:
        session.shared.publish()
