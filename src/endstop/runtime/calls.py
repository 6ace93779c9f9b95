"""A tool call's way through the gate: validate, authorise, record the intent, execute, record the result.

- A call holds its turn from its check to its result, and none while it waits for a person.
- Between a check and the event that records it there is no `await`, so nothing can change in between.
- Every step can be taken again from the ledger, so a call that was parked or cut off is simply performed anew.
"""

from endstop.core import events as ev
from endstop.core.decisions import Reject
from endstop.core.effects import ToolCall
from endstop.core.errors import suggestion
from endstop.core.outcome import Why
from endstop.core.results import ToolResult
from endstop.kernel.budgets import Exhausted
from endstop.kernel.ledger import CallRecord
from endstop.kernel.scheduler import Request
from endstop.policy.machine import Breach, explain
from endstop.runtime.execution import execute, inline_result, screen_result
from endstop.runtime.guarding import judge
from endstop.runtime.session import Session
from endstop.runtime.waits import Parked
from endstop.runtime.writes import carry_out
from endstop.tools.arguments import BadArguments, Binding
from endstop.tools.tool import AnyTool


class _Denied(Exception):
    def __init__(self, *breaches: Breach, by_policy: bool = False, hidden: object = None) -> None:
        self.breaches, self.by_policy, self.hidden = breaches, by_policy, hidden


async def perform_call(session: Session, request: Request, effect: ToolCall) -> None:
    scope, ledger = request.scope, session.ledger
    if request.id not in ledger.calls:
        session.check_going()
        args = session.setup.scrub(effect.args)
        session.append(ev.Proposed(request.id, effect.tool, args, effect.call_id, scope.actor, scope.ids))
    call = ledger.calls[request.id]
    write = session.setup.effects.get(call.tool, "read") != "read"
    await session.turns.take(write)
    try:
        session.check_going(for_call=True)
        if request.inner:
            async with session.shared_turn(write=False):
                await _arrive(session, request, call, inline_result(session, call, request.inner))
        else:
            tool, binding = await _validate(session, request, call)
            async with session.shared_turn(write):
                await _dispatch(session, request, call, tool, binding)
    except _Denied as denied:
        rules = tuple(breach.rule for breach in denied.breaches)
        result = ToolResult(call.tool, "denied", reason=explain(denied.breaches), rules=rules, call_id=effect.call_id)
        session.append(ev.Returned(call.id, result, denied.hidden, denied.by_policy))
    finally:
        session.turns.give_back(write)


async def _validate(session: Session, request: Request, call: CallRecord) -> tuple[AnyTool, Binding]:
    """Settle the arguments, and show them to the guards. Those that a person has seen are not judged twice."""
    tool = session.setup.tools.get(call.tool) if request.scope.allows(call.tool) else None
    bound = _bind(session, request, call, tool, call.args)
    if not isinstance(bound, Binding) or bound.json != call.args:
        # A validator may not accept its own output, so fall back on what was proposed.
        bound = (
            _bind(session, request, call, tool, call.proposed.args) if call.args is not call.proposed.args else bound
        )
    args = bound.json if isinstance(bound, Binding) else call.args
    if not (call.id in session.ledger.asks and args == call.args):
        subject = ToolCall(call.tool, args, call.proposed.call_id)
        judgement = await judge(session, "call", call.id, request.scope, subject)
        if judgement.refusal:
            raise _Denied(judgement.refusal)
        if judgement.subject is not subject:
            bound = _bind(session, request, call, tool, judgement.subject.args)
    if not isinstance(bound, Binding):
        raise _Denied(bound)
    if bound.json != call.args:
        # Keeping what is equal keeps a proposed 3 an int for the policy, though the tool takes it as 3.0.
        kept = {name: call.args[name] for name, value in bound.json.items() if call.args.get(name, ...) == value}
        session.append(ev.Bound(call.id, bound.json | kept))
    assert tool
    return tool, bound


def _bind(
    session: Session, request: Request, call: CallRecord, tool: AnyTool | None, args: dict[str, object]
) -> Binding | Breach:
    if tool is None:
        known = filter(request.scope.allows, session.setup.tools)
        return Breach("tool", f"There is no tool {call.tool[:100]!r} here. {suggestion(call.tool[:100], known)}")
    try:
        return tool.bind(args)
    except BadArguments as error:
        return Breach("args", session.setup.scrub(str(error)))


def _authorise(session: Session, call: CallRecord, hidden: object = None) -> int:
    """The time at which the policy, and everyone whom it or a guard calls for, let this call go on."""
    now, machine = session.check_time(), session.log.machine
    asks = [Breach(verdict.role, verdict.reason) for verdict in call.verdicts if verdict.role] if call.verdicts else []
    for role, ask in session.ledger.asks.get(call.id, {}).items():
        if isinstance(ask.decision, Reject):
            raise _Denied(Breach(role, ask.decision.describe(role)))
    if machine:
        ruling = machine.check(session.log.attempt(call, now))
        if ruling.breaches:
            raise _Denied(*ruling.breaches, by_policy=True, hidden=hidden)
        asks[:0] = ruling.asks
    if not asks:
        return now
    decisions = {role: session.consult(call.id, role, text) for role, text in asks}
    for role, decision in decisions.items():
        if isinstance(decision, Reject):
            raise _Denied(Breach(role, decision.describe(role)))
    if roles := [role for role, decision in decisions.items() if decision is None]:
        raise Parked(Why.AWAITING_APPROVAL, f"{call.tool} needs the approval of: {', '.join(roles)}.")
    return now


async def _dispatch(session: Session, request: Request, call: CallRecord, tool: AnyTool, binding: Binding) -> None:
    effect, limits = session.setup.effects[call.tool], session.limits(request.scope)
    if effect != "read" and session.read_inbox():  # a cancellation that is already posted stops the write
        session.check_going()
    session.accounts.seconds_left(limits, session.worked())
    try:
        if not call.admitted:
            session.accounts.check_call(limits, call.tool)
    except Exhausted:
        _deny_first(session, call)
        raise
    now = _authorise(session, call)
    if effect != "read":
        await carry_out(session, request.scope, call, tool, binding.python, now)
        return
    session.append(ev.Admitted(call.id, effect, inline=tool.inline), at=now)
    if not tool.inline:
        await session.log.commit()
        result = await session.in_time(limits, lambda: execute(session, request.scope, call, tool, binding.python))
        await _arrive(session, request, call, result)


def _deny_first(session: Session, call: CallRecord) -> None:
    """A call that the policy denies costs nothing, so it is no reason to stop for the budget."""
    if (machine := session.log.machine) and (
        breaches := machine.check(session.log.attempt(call, session.check_time())).breaches
    ):
        raise _Denied(*breaches, by_policy=True)


async def _arrive(session: Session, request: Request, call: CallRecord, result: ToolResult) -> None:
    """A read's rules are checked again, even if it failed: parallel guesses at a PIN must each count."""
    result, refusal = await screen_result(session, request.scope, call, result)
    if refusal:
        raise _Denied(refusal)
    async with session.shared_update():
        now, machine = _authorise(session, call, result.value), session.log.machine
        if machine and result.ok and (bad := machine.succeed(session.log.attempt(call, now), result.value, keep=False)):
            raise _Denied(*bad, by_policy=True, hidden=result.value)
        session.append(ev.Returned(call.id, result), at=now)
        if session.shared:
            session.shared.publish()
