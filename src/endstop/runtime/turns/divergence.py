"""Compares what an agent asks for now with what its journal recorded, and says what differs.

A resume needs the same effects in the same order, and the same tool calls. A replay also needs the same prompts,
tools, answers and policy decisions.
"""

from itertools import zip_longest

from endstop.core import events as ev
from endstop.core.codec import digest, dumps
from endstop.core.effects import Finish, MemoryOp, ModelCall, Note, Step, ToolCall
from endstop.core.errors import Diverged
from endstop.core.messages import Message
from endstop.core.outcome import moment
from endstop.gate.admit import admit_answer, in_mode
from endstop.guards.masks import is_masking_of
from endstop.kernel.pattern_wrappers import pattern_name
from endstop.kernel.run import Pattern
from endstop.kernel.scheduler import Request
from endstop.policy import Attempt
from endstop.policy.machine import explain
from endstop.runtime.effects import detail_of
from endstop.runtime.engine.session import Session

Asked = ev.Prompted | ev.Proposed | ev.Requested | ev.Noted
_SHOWN = 400
_NEXT_STEP = "Use the code that made the run, or start a new run."
_CHANGED_PATTERN = (
    "The pattern `{name}` no longer takes the steps that it took in this run. Its code, options or tools have changed, "
    "or Endstop was upgraded: the changelog lists the patterns that differ. Finish the run with the code and the "
    "release that made it. Or see what it wrote with `endstop runs show`, cancel it, and start a new run for the rest."
)


def diverged(session: Session, what: str, recorded: str, now: str, advice: str = _NEXT_STEP) -> Diverged:
    same = next(
        (at for at, (a, b) in enumerate(zip(recorded, now, strict=False)) if a != b), min(len(recorded), len(now))
    )
    start = max(0, same - _SHOWN // 4)
    recorded, now = (("..." if start else "") + text[start : start + _SHOWN] for text in (recorded, now))
    return Diverged(
        f"Run {session.ledger.run_id!r} diverged at event {session.ledger.seq}: {what}.\n"
        f"  recorded: {recorded}\n  now:      {now}\n"
        f"The journal is unchanged. {advice}"
    )


def describe(request: Request | None) -> str:
    if request is None:
        return "nothing"
    effect = request.effect
    if isinstance(effect, ToolCall):
        return f"{effect.tool}({dumps(effect.args)}) as {request.scope.actor}"
    if isinstance(effect, Step | MemoryOp):
        return f"{type(effect).__name__} {effect.name}"
    if isinstance(effect, Note):
        return f"Note {effect.topic}"
    return "a model call" if isinstance(effect, ModelCall) else type(effect).__name__


def check_request(session: Session, event: Asked, request: Request | None, pattern: Pattern, *, strict: bool) -> None:
    if isinstance(event, ev.Proposed):
        effect = request.effect if request else None
        if isinstance(effect, ToolCall) and request and (effect.tool, request.scope.actor) == (event.tool, event.actor):
            args = session.setup.scrub(effect.args)
            if args == event.args or is_masking_of(event.args, args):
                return
        recorded = f"{event.tool}({dumps(event.args)}) as {event.actor}"
    elif isinstance(event, ev.Prompted):
        recorded = "a model call"
    elif isinstance(event, ev.Noted):
        recorded = f"Note {event.topic}"
    else:
        recorded = f"{event.effect} {event.detail[0]}" if event.effect in ("Step", "MemoryOp") else event.effect
    if recorded != (now := session.setup.scrub(describe(request))):
        advice = _CHANGED_PATTERN.format(name=pattern_name(pattern))
        raise diverged(session, "the agent asks for something else", recorded, now, advice)
    assert request
    if strict and isinstance(event, ev.Prompted) and isinstance(request.effect, ModelCall):
        _check_prompt(session, event, request.effect)
    elif strict and isinstance(event, ev.Requested) and event.detail != session.setup.scrub(detail_of(request.effect)):
        raise diverged(session, f"its {recorded} differs", f"(fingerprint) {event.detail}", repr(request.effect))


def _check_prompt(session: Session, event: ev.Prompted, effect: ModelCall) -> None:
    if (prompt := session.ledger.prompts.by_id[event.id]) != effect.messages:
        for at, (old, new) in enumerate(zip_longest(prompt, effect.messages)):
            if old != new and dumps(old) != dumps(new):  # a tuple is read back as a list
                raise diverged(session, f"message {at} of a prompt differs", _show(old), _show(new))
    if event.options != effect.options and digest(event.options) != digest(effect.options):
        raise diverged(session, "a prompt's options differ", dumps(event.options), dumps(effect.options))
    known, specs = session.ledger.versions.tools or {}, session.setup.specs
    then, now = (
        list(known if event.tools is None else event.tools),
        list(specs if effect.tools is None else effect.tools),
    )
    if sorted(then) != sorted(now):
        raise diverged(session, "the tools on offer differ", ", ".join(then), ", ".join(now))


def check_tools(session: Session) -> None:
    for name, fingerprint in (session.ledger.versions.tools or {}).items():
        if (spec := session.setup.specs.get(name)) and digest(spec) != fingerprint:
            what = f"the description or parameters of {name} differ"
            raise diverged(session, what, f"(fingerprint) {fingerprint}", dumps(spec))


def _show(message: Message | None) -> str:
    if message is None:
        return "no message"
    return f"{message.role}: {message.text}" + "".join(f" {call.tool}({dumps(call.args)})" for call in message.calls)


def check_verdict(session: Session, entry: ev.Entry, request: Request | None) -> None:
    """Raise unless the agent's policy, which is not the recorded one, decides a recorded event the same way."""
    event, state = entry.event, session.state
    if isinstance(event, ev.Completed) and request and isinstance(request.effect, Finish):
        attempt = Attempt("", {}, moment(entry.at), request.scope.actor, state.facts, state.used)
        decision = admit_answer(state, event.id, attempt)
        objection = explain(decision[0]) if isinstance(decision, tuple) else "it needs a fact that was never fetched"
        if objection and "objection" not in event.value:
            raise diverged(session, "the policy decides otherwise", "the answer was accepted", objection)
    elif isinstance(event, ev.Admitted) or (isinstance(event, ev.Returned) and event.by_policy):
        call, (ruling, _) = state.ledger.calls[event.id], in_mode(state.ruling, session.mode, event.id)
        if isinstance(event, ev.Admitted):
            by_guards = {verdict.role for verdict in call.verdicts}
            asked = set(state.ledger.asks.get(call.id, ())) - by_guards
            roles = {role for role, _ in ruling.asks} - by_guards
            recorded = _allowed(asked)
            now = f"denied: {explain(ruling.breaches)}" if ruling.breaches else _allowed(roles)
        else:
            recorded, now = "denied", "denied" if ruling.breaches else "not denied"
        if recorded != now:
            raise diverged(session, f"the policy decides {call.tool}({dumps(call.args)}) otherwise", recorded, now)


def _allowed(roles: set[str]) -> str:
    return f"allowed with the approval of {', '.join(sorted(roles))}" if roles else "allowed"
