"""Whether a call may start: its arguments, the guards, the policy, its simulation and the people who must approve."""

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Approve, Reject
from endstop.core.effects import ToolCall
from endstop.core.errors import suggestion
from endstop.core.outcome import Why
from endstop.gate.calls import CallRecord
from endstop.kernel.scope import Scope
from endstop.policy import Breach
from endstop.runtime.engine.execution import run_hook, storable
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.locks import Parked
from endstop.runtime.engine.session import Session
from endstop.tools.arguments import BadArguments, Binding
from endstop.tools.tool import AnyTool

MAX_PREDICTIONS = 5


class Denied(Exception):
    """`hidden` is the result that the denial takes the place of."""

    def __init__(self, *breaches: Breach, by_policy: bool = False, hidden: Json = None) -> None:
        self.breaches, self.by_policy, self.hidden = breaches, by_policy, hidden


async def validate(session: Session, scope: Scope, call: CallRecord) -> tuple[AnyTool, Binding]:
    """Settle the arguments, and show them to the guards. A call that is still waiting is not shown again."""
    tool = session.setup.tools.get(call.tool) if scope.allows(call.tool) else None

    def bind(args: dict[str, Json]) -> Binding | Breach:
        if tool is None:
            name, known = call.tool[:100], filter(scope.allows, session.setup.tools)
            return Breach("tool", f"There is no tool {name!r} here. {suggestion(name, known)}")
        try:
            return tool.bind(args)
        except BadArguments as error:
            return Breach("args", session.setup.scrub(str(error)))

    if edit := _edit(session, call):
        editor, edited = edit
        bound = bind(edited)
        session.append(ev.Bound(call.id, _kept(edited, bound.json) if isinstance(bound, Binding) else edited, editor))
    else:
        bound = bind(call.args)
        is_derived = call.args is not call.proposed.args and not call.edit
        if is_derived and not (isinstance(bound, Binding) and bound.json == call.args):
            bound, call.screened = bind(call.proposed.args), None  # a validator may not accept its own output
    args = bound.json if isinstance(bound, Binding) else call.args
    if call.screened != len(session.ledger.finished) or args != call.args:
        subject = ToolCall(call.tool, args, call_id=call.proposed.call_id, undoes=call.proposed.undoes)
        judgement = await judge(session, "call", call.id, scope, subject)
        if judgement.refusal:
            raise Denied(judgement.refusal)
        if judgement.subject is not subject:
            bound = bind(judgement.subject.args)
    if not isinstance(bound, Binding):
        raise Denied(bound)
    if bound.json != call.args:
        session.append(ev.Bound(call.id, _kept(call.args, bound.json)))
    assert tool
    return tool, bound


def _kept(given: dict[str, Json], bound: dict[str, Json]) -> dict[str, Json]:
    """Keeping what is equal keeps a given 3 an int for the policy, though the tool takes it as 3.0."""
    return bound | {name: given[name] for name, value in bound.items() if given.get(name, ...) == value}


def _edit(session: Session, call: CallRecord) -> tuple[str, dict[str, Json]] | None:
    """The role that changed the arguments in approving them, and the new ones. A rejection comes before any edit."""
    if not (asks := session.ledger.asks.get(call.id)):
        return None
    _deny_if_rejected(session, call)
    for role, ask in asks.items():
        edited = isinstance(ask.decision, Approve) and call.args | (ask.decision.args or {})
        if edited and edited != call.args:
            return role, edited
    return None


def _deny_if_rejected(session: Session, call: CallRecord) -> None:
    for role, ask in session.ledger.asks.get(call.id, {}).items():
        if isinstance(ask.decision, Reject):
            raise Denied(Breach(role, ask.decision.describe(role)))


def check_policy(session: Session, call: CallRecord, hidden: Json = None) -> tuple[int, tuple[Breach, ...]]:
    """The time of the check, and the roles that the policy calls for."""
    now, machine = session.check_time(), session.log.machine
    if machine is None:
        return now, ()
    ruling = machine.check(session.log.attempt(call, now))
    if ruling.breaches and session.mode != "shadow":
        raise Denied(*ruling.breaches, by_policy=True, hidden=hidden)
    if session.mode == "enforce":
        return now, ruling.asks
    session.shadow(call.id, ruling.breaches or ruling.asks, "deny" if ruling.breaches else "ask", now)
    return now, ()


def authorise(session: Session, call: CallRecord, hidden: Json = None) -> int:
    """The time at which the policy, and everyone whom it or a guard calls for, let this call go on."""
    now, asks = check_policy(session, call, hidden)
    if call.verdicts:
        asks += tuple(Breach(verdict.role, verdict.reason) for verdict in call.verdicts if verdict.role)
    if not asks:
        return now
    decisions = {role: session.consult(call.id, role, text, now=now) for role, text in asks}
    _deny_if_rejected(session, call)
    roles = [role for role, decision in decisions.items() if decision is None]
    if roles or _edit(session, call):  # an edit that has only just come is taken up from the start
        raise Parked(Why.AWAITING_APPROVAL, f"{call.tool} needs the approval of: {', '.join(roles)}.", again=not roles)
    return now


async def simulate(session: Session, scope: Scope, call: CallRecord, tool: AnyTool) -> None:
    """Predict and verify. This happens again after a wait, so an approval holds only while its prediction does."""
    assert tool.simulate
    try:
        prediction = storable(session, await run_hook(session, scope, call, tool, tool.simulate))
        verdict = await run_hook(session, scope, call, tool, tool.verify, prediction) if tool.verify else True
    except Exception as error:
        raise Denied(Breach("simulate", f"The call could not be simulated: {session.setup.describe(error)}")) from None
    if call.predicted is None or call.predicted.prediction != prediction:
        session.append(ev.Predicted(call.id, prediction))
    if call.predictions > MAX_PREDICTIONS:
        raise Denied(Breach("simulate", "Its prediction keeps changing, so no approval of it can hold."))
    if verdict is not True:
        reason = verdict if isinstance(verdict, str) and verdict else "Its predicted effect is not acceptable."
        raise Denied(Breach("verify", session.setup.scrub(reason)))
