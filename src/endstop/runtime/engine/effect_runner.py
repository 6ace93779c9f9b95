"""Joins a scheduler to the event loop: each branch is a task, and results are delivered as they are journalled."""

import asyncio
from contextvars import copy_context
from functools import partial
from typing import Any

from endstop.core import events as ev
from endstop.core.codec import restore
from endstop.core.decisions import Decision
from endstop.core.effects import Checked, Finish, Plan, Preview, Question
from endstop.core.errors import Diverged, StepError
from endstop.core.outcome import BudgetExceeded, Stop
from endstop.gate.ledger import branch_of
from endstop.kernel.scheduler import Request, Scheduler, Work
from endstop.runtime.engine.locks import Suspended
from endstop.runtime.engine.session import Session

_RESULT_TYPES: dict[type, Any] = {Finish: Checked, Question: Decision, Plan: tuple[Preview, ...]}
_LONGEST_STREAK = 32  # of a lone branch's effects before it yields, since some never wait for anything


class _Worker:
    """A branch's task, the effect that it has begun last, and the one that the branch has asked for since."""

    task: asyncio.Task[None]
    id = ""
    next: Request | None = None
    is_cancelled = False


class EffectRunner:
    """Runs the effects that a scheduler asks for.

    It only starts effects inside `settle`. Outside it, results are still delivered: that is replay.
    """

    def __init__(self, session: Session, scheduler: Scheduler) -> None:
        self._session, self.scheduler = session, scheduler
        self.suspended: dict[str, Suspended] = {}
        self._workers: dict[str, _Worker] = {}  # by branch
        self._failure: BaseException | None = None
        self._idle: asyncio.Future[None] | None = None
        self._live = False
        self._context = copy_context()
        session.receivers[scheduler.path] = self.observe

    def close(self) -> None:
        self.scheduler.close()
        self._session.receivers.pop(self.scheduler.path, None)

    def observe(self, event: ev.Event) -> None:
        """Deliver the result that an event records, and start what the pattern then asks for."""
        scheduler = self.scheduler
        if type(event) is ev.Replied:
            scheduler.deliver(event.id, event.reply)
        elif type(event) is ev.Returned:
            scheduler.deliver(event.id, event.result)
        elif type(event) is ev.Completed and (request := scheduler.waiting.get(event.id)):
            kind = _RESULT_TYPES.get(type(request.effect))
            value = restore(kind, event.value) if kind else event.value
            scheduler.deliver(event.id, value, StepError(event.error) if event.error else None)
        elif type(event) is ev.Noted:
            scheduler.deliver(event.id, None)
        elif type(event) is ev.Refused:
            stop = BudgetExceeded if event.why.startswith("budget") else Stop
            scheduler.deliver(event.id, error=stop(event.why, event.detail))
        elif type(event) is ev.Admitted and event.inline and (request := scheduler.waiting.get(event.id)):
            scheduler.descend(event.id, self._inline(request))
        else:
            return
        self._advance()

    def _inline(self, request: Request) -> Work:
        session = self._session
        call = session.ledger.calls[request.id]
        if (tool := session.setup.tools.get(call.tool)) is None or not tool.inline:
            raise Diverged(
                f"Run {session.ledger.run_id!r} entered the tool {call.tool}, which the agent no longer has."
            )
        work: Work = tool.handler.bound(tool.bind(call.args).python, partial(session.injected, call, request.scope))()
        return work

    async def settle(self) -> None:
        """Work until every effect has a result or is suspended. If cancelled, it first sees a write through."""
        scheduler, self._live, self._context = self.scheduler, True, copy_context()
        scheduler.fresh[:] = [each for id, each in scheduler.waiting.items() if not scheduler.is_descended(id)]
        self.suspended.clear()
        self._advance()
        while self._workers:
            self._idle = asyncio.get_running_loop().create_future()
            try:
                await self._idle
            except asyncio.CancelledError as error:
                self.fail(error)
        self._live = False
        if self._failure:
            raise self._failure

    def wake(self) -> None:
        """Try the suspended effects again, after a change. If the turn must stop, the others are asked anew too."""
        if not self._live:
            return
        waiting = self.scheduler.waiting
        if self._session.ledger.stop:
            self._cancel({id for id, request in waiting.items() if not request.scope.undoing})
        self.scheduler.fresh.extend(each for id, each in waiting.items() if self.suspended.pop(id, None))
        self._advance()

    def fail(self, error: BaseException) -> None:
        """Start nothing more, and have `settle` raise `error` once the effects at work have ended."""
        self._failure, self._live = self._failure or error, False
        self._cancel({worker.id for worker in self._workers.values()})

    def _advance(self) -> None:
        """Stop work on the effects that the scheduler has dropped, and hand its new ones to their branches' tasks."""
        scheduler = self.scheduler
        if scheduler.dropped:
            self._cancel(set(scheduler.dropped))
            for id in scheduler.dropped:
                self.suspended.pop(id, None)
            scheduler.dropped.clear()
        for request in scheduler.fresh if self._live else ():
            if (worker := self._workers.get(branch := branch_of(request.id))) is None:
                worker = self._workers[branch] = _Worker()
                worker.task = asyncio.create_task(self._work(worker), context=self._context.copy())
                worker.task.add_done_callback(partial(self._ended, branch))
            worker.next = request
        scheduler.fresh.clear()

    async def _work(self, worker: _Worker) -> None:
        """Perform a branch's effects in turn, for as long as each leads straight to another."""
        session, performed = self._session, 0
        while self._live and (request := worker.next) and request.id in self.scheduler.waiting:
            worker.next, worker.id = None, request.id
            await session.perform(session, request)
            # The next effect must meet neither a cancellation of this one, nor a context variable that a tool has set.
            if worker.is_cancelled or copy_context() != self._context:
                return
            performed += 1
            if worker.next and (len(self._workers) > 1 or performed % _LONGEST_STREAK == 0):
                await asyncio.sleep(0)

    def _cancel(self, ids: set[str]) -> None:
        for worker in self._workers.values():
            if worker.id in ids and not worker.is_cancelled:
                worker.is_cancelled = True
                if not self._session.defer_cancel(worker.id):
                    worker.task.cancel()

    def _ended(self, branch: str, task: asyncio.Task[None]) -> None:
        worker, scheduler = self._workers.pop(branch), self.scheduler
        unfinished = scheduler.waiting.get(worker.id)
        if task.cancelled():
            if not worker.is_cancelled:
                self.fail(asyncio.CancelledError())
            elif unfinished and not scheduler.is_descended(worker.id):
                worker.next = unfinished
        elif isinstance(error := task.exception(), Suspended):
            if unfinished:
                self.suspended[worker.id] = error
        elif error:
            self.fail(error)
        if worker.next and worker.next.id in scheduler.waiting:
            scheduler.fresh.append(worker.next)
            self._advance()
        if not self._workers and self._idle and not self._idle.done():
            self._idle.set_result(None)
