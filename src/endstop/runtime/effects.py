"""The handlers of effects. Each ends by journalling the effect's result, or by raising `Suspended`."""

import asyncio
import random
from functools import partial

from endstop.core import events as ev
from endstop.core.codec import Json, digest, dumps, jsonable, loads
from endstop.core.effects import (
    Barrier,
    Checked,
    Clock,
    Effect,
    Finish,
    MemoryOp,
    ModelCall,
    Note,
    Plan,
    Question,
    Random,
    Sleep,
    Step,
    ToolCall,
)
from endstop.core.errors import UsageError
from endstop.core.outcome import Why, moment
from endstop.gate.admit import Need, admit_answer
from endstop.gate.approvals import consult
from endstop.gate.ledger import is_guard_effect
from endstop.kernel.scheduler import Request
from endstop.policy import FactCall
from endstop.policy.machine import explain
from endstop.runtime.engine.calls import perform_call
from endstop.runtime.engine.execution import storable
from endstop.runtime.engine.facts import fetch
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.locks import Suspended
from endstop.runtime.engine.previews import Previewer
from endstop.runtime.engine.session import Session
from endstop.runtime.model.model_call import perform_prompt
from endstop.runtime.threads import invoke

LONGEST_SLEEP = 60.0  # seconds that a run waits in its process


async def handle(session: Session, request: Request) -> None:
    """Give an effect to its handler."""
    effect = request.effect
    if isinstance(effect, ToolCall):
        await perform_call(session, request, effect)
    elif isinstance(effect, ModelCall):
        await perform_prompt(session, request, effect)
    elif isinstance(effect, Note):
        session.suspend_if_blocked(request.scope)
        session.append(ev.Noted(request.id, effect.topic, session.setup.scrub(effect.data), request.scope.actor))
    else:
        await _perform_other(session, request)


def detail_of(effect: Effect) -> Json:
    """What `Requested` records of an effect, and what a replay compares."""
    match effect:
        case Step():
            return [effect.name, digest(effect.args)]
        case MemoryOp():
            return [effect.name, jsonable(effect.args)]
        case Plan():
            return digest(effect.calls)
        case Finish():
            return digest(effect.answer)
        case Question():
            return [effect.role, digest(effect.text)]
        case Sleep():
            return effect.until
    return None


async def _perform_other(session: Session, request: Request) -> None:
    id, effect, scope = request.id, request.effect, request.scope
    session.suspend_if_blocked(scope)
    if not isinstance(effect, Finish):  # an answer that is ready is not lost for want of time
        session.check_seconds(session.limits(scope))
    if id not in session.ledger.open:
        detail = session.setup.scrub(detail_of(effect))
        session.append(ev.Requested(id, type(effect).__name__, detail, scope.actor, scope.ids, scope.undoing))
    match effect:
        case Clock():
            session.append(ev.Completed(id, session.log.now()))
        case Random():
            session.append(ev.Completed(id, random.SystemRandom().random()))
        case MemoryOp() if effect.writes and (scope.read_only or session.mode == "dry_run"):
            session.append(ev.Completed(id))
        case Step() | MemoryOp():
            await session.log.commit()
            session.append(await session.in_time(session.limits(scope), lambda: _step(session, id, effect)))
        case Plan():
            async with session.shared_lock(write=False):
                rehearsal = Previewer(session, id, scope)
                session.append(ev.Completed(id, loads(dumps([await rehearsal.preview(it) for it in effect.calls]))))
        case Sleep():
            if (left := (effect.until - session.log.now()) / 1e6) > LONGEST_SLEEP:
                raise Suspended(
                    Why.SLEEPING, f"Resume the run at {moment(effect.until):%Y-%m-%d %H:%M:%S} UTC or later."
                )
            await session.in_time(session.limits(scope), lambda: asyncio.sleep(left))
            session.append(ev.Completed(id))
        case Barrier():
            await session.lock.acquire(write=False)
            session.lock.release(write=False)
            session.suspend_if_blocked(scope, call=id)
            session.append(ev.Completed(id))
        case Question():
            _question(session, id, effect)
        case Finish():
            await _finish(session, request, session.setup.scrub(effect.answer))
        case _:
            raise UsageError(f"{effect!r} is not an effect.")


async def _step(session: Session, id: str, step: Step | MemoryOp) -> ev.Completed:
    work = step.work if isinstance(step, Step) else partial(step.work, digest([session.ledger.nonce, id]))
    try:
        return ev.Completed(id, storable(session.setup, await invoke(work)))
    except Exception as error:
        return ev.Completed(id, error=f"The step {step.name!r} raised {session.setup.describe(error)}")


def _question(session: Session, id: str, question: Question) -> None:
    if is_guard_effect(id):
        raise UsageError("A guard asks a person by returning Verdict('ask', ...).")
    text, ledger, now = session.setup.scrub(question.text), session.ledger, session.log.now()
    requests, asked, rules = ledger.asks.get(id, {}), [(question.role, text)], session.setup.approval_rules
    decisions, events = consult(requests, id, asked, rules, now, ledger.seq, question=not question.approval)
    session.record(events, now)
    if (decision := decisions[question.role]) is None:
        raise Suspended(Why.AWAITING_APPROVAL if question.approval else Why.AWAITING_ANSWER, text)
    session.append(ev.Completed(id, loads(dumps(decision))))


async def _finish(session: Session, request: Request, answer: Json) -> None:
    id, scope = request.id, request.scope
    await session.lock.acquire(write=False)  # waits for a write that a lost race left running
    try:
        session.suspend_if_blocked(scope, call=id)
        checked = await _screen_answer(session, request, answer)
        session.suspend_if_blocked(scope)
        if checked.objection or not (session.setup.policy and session.setup.policy.finish):
            session.append(ev.Completed(id, loads(dumps(checked))))
            return
        async with session.shared_lock(write=False):
            facts: dict[FactCall, Json] = {}
            while True:
                attempt = session.observe_for_answer(now := session.check_time(), scope.actor, facts)
                if not isinstance(decision := admit_answer(session.state, id, attempt), Need):
                    break
                await fetch(session, id, decision, facts)
            breaches, events = decision
            checked = Checked(objection=explain(breaches)) if breaches else checked
            session.record([*events, ev.Completed(id, loads(dumps(checked)))], now)
    finally:
        session.lock.release(write=False)


async def _screen_answer(session: Session, request: Request, answer: Json) -> Checked:
    output = session.setup.output
    judgement = await judge(session, "output", request.id, request.scope, output.read(answer) if output else answer)
    if judgement.refusal:
        return Checked(objection=explain([judgement.refusal]))
    try:
        if output:
            output.parse(judgement.subject)
    except UsageError as error:
        return Checked(objection=str(error), misshapen=True)
    return Checked(judgement.subject, review=judgement.review)
