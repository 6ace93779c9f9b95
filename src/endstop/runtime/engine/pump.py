"""Joins a scheduler to the event loop: effects run as tasks, and results are delivered as they are journalled."""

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
from endstop.kernel.scheduler import Request, Scheduler, Work
from endstop.runtime.engine.locks import Parked
from endstop.runtime.engine.session import Session

_RESULT_TYPES: dict[type, Any] = {Finish: Checked, Question: Decision, Plan: tuple[Preview, ...]}


class Pump:
    """It only starts effects inside `settle`. Outside it, results are still delivered: that is replay."""

    def __init__(self, session: Session, scheduler: Scheduler) -> None:
        self._session, self.scheduler = session, scheduler
        self.parked: dict[str, Parked] = {}
        self._tasks: dict[asyncio.Task[None], str] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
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
        """Work until every effect has a result or is parked. If cancelled, it first sees a write through."""
        scheduler, self._live, self._context = self.scheduler, True, copy_context()
        scheduler.fresh[:] = [each for id, each in scheduler.waiting.items() if not scheduler.is_descended(id)]
        self.parked.clear()
        self._advance()
        while self._tasks:
            self._idle = asyncio.get_running_loop().create_future()
            try:
                await self._idle
            except asyncio.CancelledError as error:
                self.fail(error)
        self._live = False
        if self._failure:
            raise self._failure

    def wake(self) -> None:
        """Something has changed: try the parked effects again. If the turn must stop, the others are asked anew too."""
        if not self._live:
            return
        waiting = self.scheduler.waiting
        if self._session.ledger.stop:
            self._cancel({id for id in self._tasks.values() if id in waiting and not waiting[id].scope.undoing})
        self.scheduler.fresh.extend(each for id, each in waiting.items() if self.parked.pop(id, None))
        self._advance()

    def fail(self, error: BaseException) -> None:
        self._failure, self._live = self._failure or error, False
        self._cancel(set(self._tasks.values()))

    def _advance(self) -> None:
        scheduler = self.scheduler
        if scheduler.dropped:
            self._cancel(set(scheduler.dropped))
            for id in scheduler.dropped:
                self.parked.pop(id, None)
            scheduler.dropped.clear()
        for request in scheduler.fresh if self._live else ():
            if request.id in scheduler.waiting:
                task = asyncio.create_task(self._work(request), context=self._context.copy())
                task.add_done_callback(self._ended)
                self._tasks[task] = request.id
        scheduler.fresh.clear()

    async def _work(self, request: Request) -> None:
        if self._live and request.id in self.scheduler.waiting:
            await self._session.perform(self._session, request)

    def _cancel(self, ids: set[str]) -> None:
        for task, id in self._tasks.items():
            if id in ids and task not in self._cancelled:
                self._cancelled.add(task)
                if not self._session.defer_cancel(id):
                    task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        id = self._tasks.pop(task)
        if task.cancelled():
            if task not in self._cancelled:
                self.fail(asyncio.CancelledError())
            elif id in self.scheduler.waiting and not self.scheduler.is_descended(id):
                self.scheduler.fresh.append(self.scheduler.waiting[id])
                self._advance()
        elif isinstance(error := task.exception(), Parked):
            if id in self.scheduler.waiting:
                self.parked[id] = error
        elif error:
            self.fail(error)
        self._cancelled.discard(task)
        if not self._tasks and self._idle and not self._idle.done():
            self._idle.set_result(None)
