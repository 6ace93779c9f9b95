"""Calls that change the world. The intent is on disk first, and an unknown outcome blocks until it is resolved."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from endstop.core import events as ev
from endstop.core.decisions import Resolve
from endstop.core.errors import PolicyError
from endstop.core.outcome import Why, moment
from endstop.core.results import ToolResult
from endstop.gate.budgets import Exhausted
from endstop.gate.settle import Failure, after_failure, after_resolution, can_halt
from endstop.gate.states import State
from endstop.guards.masks import masked_decision
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope
from endstop.policy.machine import explain
from endstop.runtime.engine.admission import Denied, is_started, prepare, start
from endstop.runtime.engine.execution import attempts_of, execute, failed, run_hook, storable
from endstop.runtime.engine.jobs import Job
from endstop.runtime.engine.locks import Suspended
from endstop.runtime.engine.log import may_be_running
from endstop.runtime.engine.results import finish_write, screen_result
from endstop.runtime.engine.session import Session

_HOOK_FAILED = " Its reconcile hook failed: "


async def run_write(job: Job, values: dict[str, Any]) -> float:
    """Try a write whose intent was just offered. Gives the seconds to wait before looking at it again."""
    return await _try_until_settled(job, values) if await is_started(job) else 0


async def recover(session: Session, request: Request | None = None) -> None:
    """Settle the open write if that can be done: by a person's word, by repeating it, or by its tool's hook.

    If `request` is for that same call, it may bring the tool.
    """
    await session.lock.acquire(write=True)
    try:
        if (write := session.ledger.write) is None:
            return
        call, proposed = write.call, write.call.proposed
        assert call.admitted
        if call.admitted.shared not in ("", session.shared and session.shared.stream):
            raise PolicyError(
                f"Run {session.ledger.run_id!r} has a write in doubt that holds {call.admitted.shared}, which "
                "this policy does not share. Resolve and resume the run under its old policy first."
            )
        until = moment(proposed.until) if proposed.until else None
        scope = Scope(actor=call.actor, until=until, undoing=bool(proposed.undoes))
        job = Job.of(session, call, scope, request if request and request.id == call.id else None)
        job.goal = "run"
        async with session.shared_lock(write=True):
            session.check_time()
            await session.shield(call.id, _recover(job))
    finally:
        session.lock.release(write=True)


async def _recover(job: Job) -> None:
    session, call = job.session, job.call
    assert session.ledger.write
    reason = session.ledger.write.reason
    if call.state is State.REPEATABLE:
        session.append(ev.Undelivered(call.id))  # whoever asked for it was cut off, and may ask anew
        if isinstance(values := await _readmit(job), dict):
            await _try_until_settled(job, values)
            return
        reason += values
    if call.state in (State.WRITING, State.REPEATABLE):
        session.append(ev.Doubted(call.id, reason))
    await _reconcile(job)
    if (write := session.ledger.write).resolution:
        if result := after_resolution(session.ledger, write):
            await finish_write(job, result)
        else:
            _release(job)


async def _try_until_settled(job: Job, values: dict[str, Any]) -> float:
    call = job.call
    while True:
        outcome = await execute(job, values)
        if not isinstance(outcome, Failure):
            await _finish(job, outcome)
            return 0
        step, why_not = after_failure(call, outcome, attempts_of(job.tool)), ""
        if step == "fail":
            await finish_write(job, failed(job, outcome.text, partial=outcome.partial))
            return 0
        if step == "retry":
            wait = back_off(job, outcome)
            _release(job)
            return wait
        if step == "repeat":
            await asyncio.sleep(back_off(job, outcome))
            if isinstance(admitted := await _readmit(job), dict):
                values = admitted
                continue
            why_not = admitted
        await _doubt(job, outcome, why_not)
        return 0


def back_off(job: Job, failure: Failure) -> float:
    """Journal a failed try. Gives the seconds to wait before the next."""
    assert job.tool
    text = "Not kept, since no content guard has read it." if job.session.setup.guards_at["result"] else failure.text
    job.session.append(ev.Retried(job.call.id, text, wait := job.tool.retry.wait(job.call.failures + 1)))
    return wait


def _release(job: Job) -> None:
    job.session.record_outcome([ev.Released(job.call.id)])


async def _readmit(job: Job) -> dict[str, Any] | str:
    """Have an idempotent write admitted again. Gives the tool's values, or else words on why it was not."""
    # A try that is still running could land after a later write. It gets one more time-out to end.
    deadline = time.monotonic() + ((job.tool and job.tool.timeout) or 0)
    while may_be_running(job.session.log.store, job.session.ledger):
        if time.monotonic() >= deadline:
            return " It is not repeated, since that try is still running."
        await asyncio.sleep(0.01)
    try:
        values = await prepare(job)
        while await start(job):
            if await is_started(job):
                return values
        return " It is not repeated, since an approver has edited it."
    except Denied as denied:
        job.session.record(denied.deny.events)
        return f" It is not repeated: {explain(denied.deny.breaches)}"
    except (Suspended, Exhausted) as stopped:
        if stopped.why is Why.WRITES_HALTED:  # it is repeated once the halt is lifted, and needs no person
            raise
        return f" It is not repeated: {stopped.detail}"


async def _finish(job: Job, result: ToolResult) -> None:
    call = job.call
    assert call.admitted
    if result.status == "withheld" and call.admitted.typed and can_halt(job.session.ledger, call):
        reason = f"{result.reason}. The call happened, and the policy needs its result."
        job.session.append(ev.Doubted(call.id, reason, halted=True))
    else:
        await finish_write(job, result)


async def _doubt(job: Job, failure: Failure, why_not_repeated: str) -> None:
    """Journal that nobody knows whether the write happened, and ask its tool's hook."""
    session, call = job.session, job.call
    earlier = f"An attempt at {call.tool} had no known outcome, and a later one failed:"
    result = failed(job, f"{earlier} {failure.text}" if failure.declared else f"{call.tool} raised {failure.text}")
    screened, refusal = await screen_result(job, result)
    reason = f"{call.tool} raised an error that is withheld: {explain([refusal])}" if refusal else screened.reason
    session.append(ev.Doubted(call.id, reason + why_not_repeated))
    await _reconcile(job)
    if (write := session.ledger.write) and write.resolution:
        # It has only just failed, so it ends as a failure, and is not tried again as it would be after a crash.
        await finish_write(job, after_resolution(session.ledger, write) or result)


async def _reconcile(job: Job) -> None:
    """Ask the tool's hook what became of a write in doubt, once for each owner of the run."""
    session, call, write = job.session, job.call, job.session.ledger.write
    assert write
    if not (job.tool and job.tool.reconcile) or call.state is not State.IN_DOUBT:
        return
    # While its thread runs, "it did not happen" could still stop being true.
    if write.pending in session.reconciled or may_be_running(session.log.store, session.ledger):
        return
    session.reconciled.add(write.pending)
    await session.log.commit()
    event: ev.Event
    try:
        if (said := await run_hook(job, job.tool.reconcile)) is None:
            return
        if not (isinstance(said, Resolve) and isinstance(said.done, bool)):
            raise TypeError(f"it must return None, or a Resolve with done=True or done=False, not {said!r:.80}")
        said = replace(said, result=storable(session.setup, said.result), by="reconcile")
        event = ev.Decided(write.pending, masked_decision(session.setup.masks, session.ledger, write.pending, said))
    except Exception as error:
        cause = write.reason.partition(_HOOK_FAILED)[0]
        event = ev.Doubted(call.id, f"{cause}{_HOOK_FAILED}{session.setup.describe(error)}")
    session.read_inbox()
    if not write.resolution:  # a person who answered meanwhile has the last word
        session.append(event)
