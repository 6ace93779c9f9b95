"""A tool call's way through the gate: validate, authorise, record the intent, execute, record the result.

- A call holds its turn from its check to its result, and none while it waits for a person.
- Between the last check and the event that records it there is no `await`, so nothing can change in between.
- Every step can be taken again from the ledger, so a call that was parked or cut off is simply performed anew.
"""

import asyncio
from functools import partial

from endstop.core import events as ev
from endstop.core.effects import ToolCall
from endstop.core.errors import UsageError
from endstop.core.outcome import moment
from endstop.core.results import ToolResult
from endstop.gate.budgets import Exhausted
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import is_aside
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope
from endstop.policy.machine import Breach, explain
from endstop.runtime.engine.admission import Denied, authorise, check_policy, simulate, validate
from endstop.runtime.engine.execution import execute, inline_result, result_of, screen_result, trip
from endstop.runtime.engine.locks import Parked
from endstop.runtime.engine.session import Session
from endstop.runtime.engine.writes import carry_out, leave_out
from endstop.tools.arguments import Binding
from endstop.tools.tool import AnyTool


async def perform_call(session: Session, request: Request, effect: ToolCall) -> None:
    scope, ledger = request.scope, session.ledger
    if is_aside(request.id):  # it would wait for ever for the turn of the call that its guard is judging
        raise UsageError("A guard can call no tool. To look something up, use run.step.")
    if request.id not in ledger.calls:
        session.check_going(scope)
        args = session.setup.scrub(effect.args)
        session.append(
            ev.Proposed(request.id, effect.tool, args, effect.call_id, scope.actor, scope.ids, effect.undoes)
        )
    call = ledger.calls[request.id]
    write = session.setup.effects.get(call.tool, "read") != "read"
    if session.frames and session.frames.is_boundary(call.tool):
        write = True  # it has the turn to itself, so that no call begins in one frame and ends in another
    await session.turns.take(write)
    try:
        while call.result is None and not await _attempt(session, request, call, write):
            pass
    except Denied as denied:
        rules = tuple(breach.rule for breach in denied.breaches)
        result = result_of(session, call, "denied", reason=explain(denied.breaches), rules=rules)
        session.append(ev.Returned(call.id, result, denied.hidden, denied.by_policy))
    finally:
        session.turns.give_back(write)


async def _attempt(session: Session, request: Request, call: CallRecord, write: bool) -> bool:
    """False if the call changed on the way, and must start over."""
    session.check_going(request.scope, for_call=True)
    if session.frames and session.mode != "shadow" and (objection := session.frames.objection(request.scope)):
        raise Denied(objection)
    try:
        if request.inner:
            async with session.shared_turn(write=False):
                await _arrive(session, request.scope, call, inline_result(session, call, request.inner))
        else:
            tool, binding = await validate(session, request.scope, call)
            async with session.shared_turn(write):
                await _dispatch(session, request, call, tool, binding)
    except Parked as parked:
        if parked.again and not request.inner:
            return False
        raise
    return True


async def _dispatch(session: Session, request: Request, call: CallRecord, tool: AnyTool, binding: Binding) -> None:
    scope = request.scope
    effect, limits = session.setup.effects[call.tool], session.limits(scope)
    dry = effect != "read" and session.mode == "dry_run"
    if effect != "read" and scope.read_only:
        raise Denied(Breach("read-only", "Nothing can be changed in this part of the run."))
    if effect != "read" and session.ledger.degraded and not scope.undoing:
        raise Denied(Breach("degraded", f"{session.ledger.degraded} is unavailable. {_ADVISE}"))
    try:
        session.check_seconds(limits)
        if not call.admitted:
            session.accounts.check_call(limits, call.tool)
    except Exhausted:
        check_policy(session, call)  # a call that the policy denies costs nothing, so it is no reason to stop
        raise
    if tool.simulate or tool.breaker:
        check_policy(session, call)
        if tool.breaker and tool.breaker.is_open and not dry:
            raise _unavailable(session, tool)
        if tool.simulate:
            await session.in_time(limits, lambda: simulate(session, scope, call, tool))
    if request.check_only:
        authorise(session, call)
        return
    now = await _cleared(session, scope, call, tool, limited=not dry)
    if dry:
        await leave_out(session, scope, call, now)
    elif effect != "read":
        await carry_out(session, scope, call, tool, binding.python, now)
    else:
        session.append(ev.Admitted(call.id, effect, inline=tool.inline), at=now)
        if not tool.inline:
            await session.log.commit()
            result = await session.in_time(limits, lambda: execute(session, scope, call, tool, binding.python))
            await _arrive(session, scope, call, result)


async def _cleared(session: Session, scope: Scope, call: CallRecord, tool: AnyTool, *, limited: bool) -> int:
    """The time of the last check. After each wait for the rate limit, everything is checked again."""
    waited = 0.0
    while True:
        if session.setup.effects[call.tool] != "read":
            session.read_inbox()  # a cancellation that is already posted stops the write
        session.check_going(scope)
        if not call.admitted:
            session.accounts.check_call(session.limits(scope), call.tool)
        now = authorise(session, call)
        if scope.until and moment(now) > scope.until and _is_new_write(session, scope, call):
            raise Denied(Breach("expired", "What this call was decided on is out of date by now. Look again first."))
        if not (limited and tool.rate and (wait := tool.rate.take())):
            break
        if (waited := waited + wait) > tool.rate.longest:
            raise Denied(Breach("rate", f"{tool.name} is at its rate limit for another {wait:.0f} seconds."))
        session.append(ev.Throttled(call.id, round(wait, 3)))
        await session.in_time(session.limits(scope), partial(asyncio.sleep, wait))
    if limited and tool.breaker and not tool.breaker.enter():
        raise _unavailable(session, tool)
    return now


def _is_new_write(session: Session, scope: Scope, call: CallRecord) -> bool:
    return session.setup.effects[call.tool] != "read" and not call.admitted and not scope.undoing


_ADVISE = "Nothing can be changed for now. You can still look things up, and advise the user."


def _unavailable(session: Session, tool: AnyTool) -> Denied:
    trip(session, tool)
    advice = _ADVISE if session.ledger.degraded else "Do not try it again now."
    return Denied(Breach("breaker", f"{tool.name} has been failing and is unavailable. {advice}"))


async def _arrive(session: Session, scope: Scope, call: CallRecord, result: ToolResult) -> None:
    """A read's rules are checked again, even if it failed: parallel guesses at a PIN must each count."""
    result, refusal = await screen_result(session, scope, call, result)
    if refusal:
        raise Denied(refusal)
    async with session.shared_update():
        now = authorise(session, call, result.value)
        breaches = session.log.preview(call, result, now)
        if breaches and session.mode != "shadow":
            raise Denied(*breaches, by_policy=True, hidden=result.value)
        session.shadow(call.id, breaches, "deny", now)
        session.append(ev.Returned(call.id, result, unapplied=bool(breaches)), at=now)
        if session.shared:
            session.shared.publish()
