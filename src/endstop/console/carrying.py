"""The one seam between the service and whatever works on runs: this process, or workers elsewhere."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Protocol

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.errors import EndstopError, RunBusy
from endstop.runtime.agent import Agent

MAX_AT_WORK = 200

logger = logging.getLogger("endstop.console")


class Overloaded(EndstopError):
    """The request may succeed later."""


class Carrier(Protocol):
    """`endstop.runtime.temporal.Dispatcher` is one."""

    async def start(self, agent: str, task: str, /, *, run_id: str, context: Mapping[str, Any] | None) -> object:
        """Begin a run, and return without waiting for its end."""

    async def send(self, agent: str, run_id: str, text: str, /) -> object:
        """Begin a run's next turn, likewise."""

    async def wake(self, agent: str, run_id: str, /, *, budget: Budget | None = None) -> object:
        """Have a run resumed. Without a `budget`, it does no harm if the run is at work, or cannot move."""


class InProcess:
    """Works on runs as tasks of the server's own loop. `problems` holds why a run could not be resumed."""

    def __init__(self, agents: Mapping[str, Agent[Any]]) -> None:
        self._agents = agents
        self._tasks: set[asyncio.Task[Any]] = set()
        self.problems: dict[str, str] = {}

    async def start(self, agent: str, task: str, /, *, run_id: str, context: Mapping[str, Any] | None) -> None:
        await self._begin(run_id, partial(self._agents[agent].run, task, run_id=run_id, context=context), ev.Said)

    async def send(self, agent: str, run_id: str, text: str, /) -> None:
        await self._begin(run_id, partial(self._agents[agent].send, run_id, text), ev.Said | ev.Heard)

    async def wake(self, agent: str, run_id: str, /, *, budget: Budget | None = None) -> None:
        self.problems.pop(run_id, None)
        if budget is None:
            self._spawn(run_id, self._agents[agent].resume(run_id))
        else:
            await self._begin(run_id, partial(self._agents[agent].resume, run_id, budget=budget), ev.Resumed)

    async def close(self) -> None:
        """A write that has begun is seen through. The runs are left interrupted, for the next server to pick up."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _begin(self, run_id: str, begin: Callable[..., Coroutine[Any, Any, Any]], kind: Any) -> None:
        """Returns once an event of that `kind` is journalled, so what was accepted outlives the server."""
        accepted: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def listen(event: object) -> None:
            if isinstance(event, kind) and not accepted.done():
                accepted.set_result(None)

        work = self._spawn(run_id, begin(on_event=listen), accepted)
        await asyncio.wait([accepted, work], return_when=asyncio.FIRST_COMPLETED)
        if not accepted.done():
            work.result()
        await asyncio.sleep(0)  # the commit is due in this pass of the loop

    def _spawn(
        self, run_id: str, work: Coroutine[Any, Any, Any], accepted: asyncio.Future[None] | None = None
    ) -> asyncio.Task[Any]:
        if len(self._tasks) >= MAX_AT_WORK:
            work.close()
            raise Overloaded(f"{MAX_AT_WORK} runs are at work, which is this server's limit. Try again shortly.")

        def ended(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error is None or isinstance(error, RunBusy) or (accepted and not accepted.done()):
                return
            # The journal has any other error, with its secrets taken out.
            known = isinstance(error, EndstopError)
            logger.error("Run %r cannot go on: %s", run_id, error if known else type(error).__name__)
            if known:
                self.problems[run_id] = str(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task
