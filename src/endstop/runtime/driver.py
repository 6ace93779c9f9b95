"""The one driver. Every door's work goes through `drive`, which reads the inbox, recovers, and performs effects."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from endstop.core import events as ev
from endstop.core.decisions import Resolve
from endstop.core.errors import PolicyError, UsageError
from endstop.core.outcome import Why
from endstop.gate.budgets import ROOT, Exhausted
from endstop.gate.ledger import branch_of, is_guard_effect
from endstop.kernel.scheduler import Request
from endstop.runtime.effects import handle
from endstop.runtime.engine.commits import at_work
from endstop.runtime.engine.locks import Suspended, shielded
from endstop.runtime.engine.log import Log
from endstop.runtime.engine.session import Session
from endstop.runtime.engine.writes import recover


async def drive(session: Session, work: Callable[[], Awaitable[bool]], request: Request | None = None) -> bool:
    """Do `work` until it says that it is complete, or until nothing that people have decided lets it go further.

    A write that an earlier owner left unsettled is seen to first. Gives whether the work is complete.
    """
    ledger = session.ledger
    session.read_inbox()
    at_work.add(work)
    try:
        while True:
            is_blocked = False
            if ledger.write and not session.writing:
                try:
                    await shielded(recover(session, request))
                except Suspended:  # by another run that holds the shared state
                    is_blocked = True
            if await work():
                return True
            is_resolved = ledger.write and ledger.write.resolution and not (is_blocked or session.writing)
            if not (session.read_inbox() or is_resolved):
                return False
    finally:
        at_work.discard(work)


async def perform(session: Session, request: Request) -> None:
    """Carry out one effect. It ends with its result in the journal, or raises `Suspended`."""
    try:
        try:
            await handle(session, request)
        except Suspended as suspended:
            is_freed = await shielded(_settle_for(session, suspended.holder)) if suspended.holder else False
            if not is_freed:
                raise
            await handle(session, request)
    except Suspended as suspended:
        # A stopped turn never goes on, so a saga in it is told, and undoes its writes.
        # Each branch is told once, so that one which catches it and tries again cannot spin.
        ledger = session.ledger
        is_told = (
            session.open_sagas and not is_guard_effect(request.id) and branch_of(request.id) not in ledger.told_to_stop
        )
        if not (is_told and ledger.stop and suspended.why is ledger.stop.why):
            raise
        session.append(ev.Refused(request.id, suspended.why, suspended.detail))
    except Exhausted as exhausted:
        # The run's own budget suspends it, keeping the work for a larger one. An inner scope's is for the pattern.
        if exhausted.scope == ROOT:
            detail = f"{exhausted.detail} Resume with a larger one to go on."
            if problem := session.ledger.reply_problem:
                detail += f" The model's last reply could not be used, which a budget may not mend: {problem}"
            raise Suspended(exhausted.why, detail) from None
        session.append(ev.Refused(request.id, exhausted.why, exhausted.detail))


async def _settle_for(blocked: Session, run_id: str) -> bool:
    """Settle another run's resolved write, since it holds shared state and its caller may never come back.

    Only an agent or gate of that run's own name may, since the result passes its guards. Gives whether it is settled.
    """
    setup = blocked.setup
    if (release := setup.store.try_lock(run_id)) is None:
        return False
    log = Log(setup.store, run_id, setup.policy)
    log.locks.append(release)
    try:
        with suppress(PolicyError, UsageError):  # that run does not fit this policy, so its own must settle it
            log.load()
            ledger = log.ledger
            if ledger.agent == setup.name and _is_resolved(log):
                await _resume_to_settle(Session(setup, log, perform))
            return ledger.write is None
        return False
    finally:
        log.flush()
        release()


def _is_resolved(log: Log) -> bool:
    write, notes = log.ledger.write, filter(log.ledger.accepts, log.notes(keep=True))
    posted = (isinstance(note, ev.Decided) and isinstance(note.decision, Resolve) for note in notes)
    return bool(write and (write.resolution or any(posted)))


async def _resume_to_settle(session: Session) -> None:
    async def nothing() -> bool:
        return True

    log, ledger, policy = session.log, session.ledger, session.setup.policy
    versions = replace(ledger.versions, policy=policy.digest if policy else "")
    log.listener = session.listen
    log.append(ev.Resumed(versions if versions != ledger.versions else None, owner=ledger.owner))
    await drive(session, nothing)
    if write := not ledger.owner and ledger.write:
        log.append(ev.Stopped(write.why, write.reason))
    elif not ledger.owner:
        log.append(ev.Stopped(Why.INTERRUPTED, "Its write in doubt is settled. Resume the run to go on."))
    await log.commit()
