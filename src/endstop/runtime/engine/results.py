"""Puts a result to the guards and the gate, and journals how its call ends."""

import logging
from dataclasses import replace

from endstop.core import events as ev
from endstop.core.codec import jsonable
from endstop.core.effects import ToolCall
from endstop.core.results import ToolResult
from endstop.gate.admit import Need, Terms
from endstop.gate.settle import Settled, settle_read, settle_write
from endstop.guards.masks import masked_result
from endstop.policy import Breach
from endstop.runtime.engine.admission import raise_for_decision, refuse
from endstop.runtime.engine.execution import run_hook, storable
from endstop.runtime.engine.facts import fetch
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.jobs import Job


async def finish_read(job: Job, result: ToolResult) -> None:
    """Return a read's result, or raise `Denied`. It is left unfinished if an approver has edited it meanwhile."""
    session, call, terms = job.session, job.call, job.terms()
    result, refusal = await screen_result(job, result)
    if refusal:
        raise refuse(refusal)
    async with session.shared_update():
        while True:
            session.observe_for_result(call, now := session.check_time(), terms.facts, result.value)
            if not isinstance(decision := settle_read(session.state, call, terms, now, result), Need):
                break
            if decision.edit and terms.inline:
                raise refuse(Breach("args", "Its arguments were edited after it had run."))
            if decision.edit:
                return
            await fetch(session, call.id, decision, terms.facts)
        if isinstance(decision, Settled):
            session.record_outcome(decision.events, now)
        else:
            raise_for_decision(job, decision, now, result.value)


async def finish_write(job: Job, result: ToolResult) -> None:
    """Return a write's result, withhold it, or halt the run over it."""
    session, call, terms = job.session, job.call, Terms(job.effect)
    if job.tool and job.tool.compensate and result.happened and (undo := await _compensation(job, result)):
        result = replace(result, undo=undo)
    result, refusal = await screen_result(job, result)
    if refusal and session.setup.masks:  # it is journalled, though its caller is not given it
        result = replace(result, value=masked_result(session.setup.masks, call, result.value))
    if session.shared:
        session.shared.sync()
    while True:
        session.observe_for_result(call, call.admitted_at, terms.facts, result.value)
        if not isinstance(decision := settle_write(session.state, call, terms, result, refusal), Need):
            break
        await fetch(session, call.id, decision, terms.facts)
    session.record_outcome(decision.events)


async def screen_result(job: Job, result: ToolResult) -> tuple[ToolResult, Breach | None]:
    """The result as the guards leave it, with every warning for the model, and their refusal if there is one."""
    session, call = job.session, job.call
    if not (call.verdicts or call.predicted or session.setup.guards_at["result"]):
        return result, None
    notes = [*result.notes, *(verdict.reason for verdict in call.verdicts if verdict.action == "warn")]
    if result.ok and _is_surprise(job, result):
        session.append(ev.Surprised(call.id))
        notes.append("This is not the result that was predicted. Check before you go on.")
    judgement = await judge(session, "result", call.id, job.scope, result, job.shown(call.args))
    merged = tuple(dict.fromkeys((*notes, *judgement.notes)))
    return replace(judgement.subject, notes=merged, review=judgement.review), judgement.refusal


def _is_surprise(job: Job, result: ToolResult) -> bool:
    call = job.call
    is_unseen = (call.admitted and call.admitted.dry) or (call.interrupted and result.value is None)
    if not (job.tool and call.predicted) or is_unseen:
        return False
    try:
        return not job.tool.compare(jsonable(call.predicted.prediction), jsonable(result.value))
    except Exception:
        return True


async def _compensation(job: Job, result: ToolResult) -> ToolCall | None:
    """The call that would undo this one. It is journalled, so undoing needs neither the hook nor a withheld result."""
    setup, call = job.session.setup, job.call
    assert job.tool and job.tool.compensate
    if call.admitted and call.admitted.dry and not call.predicted:
        return None
    try:
        undo = await run_hook(job, job.tool.compensate, result.value)
        return ToolCall(str(undo.tool), storable(setup, dict(undo.args)))
    except Exception as error:
        logging.getLogger("endstop").error("%s's compensate hook: %s", call.tool, setup.describe(error))
        return ToolCall("", {})
