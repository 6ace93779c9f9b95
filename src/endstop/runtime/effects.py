"""Carries out one effect. A handler ends by journalling the effect's result, or by raising `Parked`."""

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
from endstop.gate.budgets import ROOT, Exhausted
from endstop.gate.ledger import is_aside
from endstop.kernel.scheduler import Request
from endstop.policy.machine import explain
from endstop.runtime.engine.calls import perform_call
from endstop.runtime.engine.execution import storable
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.locks import Parked
from endstop.runtime.engine.previews import preview
from endstop.runtime.engine.session import Session
from endstop.runtime.model.prompting import perform_prompt
from endstop.runtime.threads import invoke

LONGEST_SLEEP = 60.0  # seconds that a run waits in its process


async def perform(session: Session, request: Request) -> None:
    effect = request.effect
    try:
        if isinstance(effect, ToolCall):
            await perform_call(session, request, effect)
        elif isinstance(effect, ModelCall):
            await perform_prompt(session, request, effect)
        elif isinstance(effect, Note):
            session.check_going(request.scope)
            session.append(ev.Noted(request.id, effect.topic, session.setup.scrub(effect.data), request.scope.actor))
        else:
            await _perform_other(session, request)
    except Parked as parked:
        # A stopped turn never goes on, so a saga in it is told, and undoes its writes.
        # Each branch is told once, so that one which catches it and tries again cannot spin.
        branch = request.id.rpartition(".")[0]
        is_told = session.ledger.open_sagas and not is_aside(request.id) and branch not in session.told_to_stop
        if not (is_told and (stop := session.ledger.stop) and parked.why is stop.why):
            raise
        session.told_to_stop.add(branch)
        session.append(ev.Refused(request.id, parked.why, parked.detail))
    except Exhausted as exhausted:
        # The run's own budget parks it, keeping the work for a larger one. An inner scope's is for the pattern.
        if exhausted.scope == ROOT:
            raise Parked(exhausted.why, f"{exhausted.detail} Resume with a larger one to go on.") from None
        session.append(ev.Refused(request.id, exhausted.why, exhausted.detail))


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
    session.check_going(scope)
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
            async with session.shared_turn(write=False):
                session.append(ev.Completed(id, loads(dumps(preview(session, scope, effect.calls)))))
        case Sleep():
            if (left := (effect.until - session.log.now()) / 1e6) > LONGEST_SLEEP:
                raise Parked(Why.SLEEPING, f"Resume the run at {moment(effect.until):%Y-%m-%d %H:%M:%S} UTC or later.")
            await session.in_time(session.limits(scope), lambda: asyncio.sleep(left))
            session.append(ev.Completed(id))
        case Barrier():
            await session.turns.take(write=False)
            session.turns.give_back(write=False)
            session.check_going(scope, for_call=True)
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
        return ev.Completed(id, storable(session, await invoke(work)))
    except Exception as error:
        return ev.Completed(id, error=f"The step {step.name!r} raised {session.setup.describe(error)}")


def _question(session: Session, id: str, question: Question) -> None:
    if is_aside(id):
        raise UsageError("A guard asks a person by returning Verdict('ask', ...).")
    text = session.setup.scrub(question.text)
    if (decision := session.consult(id, question.role, text, question=not question.approval)) is None:
        raise Parked(Why.AWAITING_APPROVAL if question.approval else Why.AWAITING_ANSWER, text)
    session.append(ev.Completed(id, loads(dumps(decision))))


async def _finish(session: Session, request: Request, answer: Json) -> None:
    await session.turns.take(write=False)  # waits for a write that a lost race left running
    try:
        session.check_going(request.scope, for_call=True)
        checked = await _screen_answer(session, request, answer)
        session.check_going(request.scope)
        machine = session.log.machine
        if checked.objection or not (machine and machine.policy.finish):
            session.append(ev.Completed(request.id, loads(dumps(checked))))
            return
        async with session.shared_turn(write=False):
            now = session.check_time()
            breaches = machine.finish(moment(now), request.scope.actor)
            if session.mode == "shadow":
                session.shadow(request.id, breaches, "deny", now)
            elif breaches:
                checked = Checked(objection=explain(breaches))
            session.append(ev.Completed(request.id, loads(dumps(checked))), at=now)
    finally:
        session.turns.give_back(write=False)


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
