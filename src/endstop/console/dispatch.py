"""The one seam between the service and whatever works on runs: this process, or workers elsewhere."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.errors import EndstopError, RunBusy, UsageError
from endstop.core.outcome import Outcome
from endstop.runtime.agent import Agent

MAX_AT_WORK = 200

logger = logging.getLogger("endstop.console")

Happening = ev.Event | ev.TextDelta | Outcome[Any]
Feed = asyncio.Queue[Happening]
_Work = Callable[..., Coroutine[Any, Any, Outcome[Any]]]


class Overloaded(EndstopError):
    """The server has too much work. The request may succeed later."""


class Carrier(Protocol):
    """What works on the console's runs. `endstop.runtime.temporal.Dispatcher` is one."""

    async def start(self, agent: str, task: str, /, *, run_id: str, context: Mapping[str, Any] | None) -> object:
        """Begin a run, and return without waiting for its end."""

    async def send(self, agent: str, run_id: str, text: str, /) -> object:
        """Begin a run's next turn, likewise."""

    async def wake(self, agent: str, run_id: str, /, *, budget: Budget | None = None) -> object:
        """Have a run resumed. Without a `budget`, it does no harm if the run is at work, or cannot move."""


class InProcess:
    """Works on runs as tasks of the server's own loop. `problems` holds why a run could not be resumed.

    `settings` are further keywords of `Agent.run` and `Agent.send`.
    """

    def __init__(self, agents: Mapping[str, Agent[Any]]) -> None:
        self._agents = agents
        self._tasks: set[asyncio.Task[Any]] = set()
        self._feeds = WeakKeyDictionary[Feed, str]()
        self.problems: dict[str, str] = {}

    async def start(
        self, agent: str, task: str, /, *, run_id: str, context: Mapping[str, Any] | None, **settings: Any
    ) -> None:
        begin = partial(self._agents[agent].run, task, run_id=run_id, context=context, **settings)
        await self._begin(run_id, begin, ev.Said)

    async def send(self, agent: str, run_id: str, text: str, /, **settings: Any) -> None:
        begin = partial(self._agents[agent].send, run_id, text, **settings)
        if outcome := await self._begin(run_id, begin, ev.Said | ev.Heard):
            raise UsageError(f"The message was not added. {outcome.detail}")

    async def wake(self, agent: str, run_id: str, /, *, budget: Budget | None = None) -> None:
        self.problems.pop(run_id, None)
        if budget is None:
            self._spawn(run_id, partial(self._agents[agent].resume, run_id))
        else:
            await self._begin(run_id, partial(self._agents[agent].resume, run_id, budget=budget), ev.Resumed)

    def feed(self, run_id: str) -> Feed:
        """What happens in a run from now on, with its text piece by piece. It is filled for as long as it is held."""
        self._feeds[feed := Feed()] = run_id
        return feed

    async def close(self) -> None:
        """Stop all work.

        A write that has begun is seen through. The runs are left interrupted, for the next server to pick up.
        """
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _begin(self, run_id: str, begin: _Work, kind: Any) -> Outcome[Any] | None:
        """Start work on a run.

        Returns once an event of that `kind` is journalled, so what was accepted outlives the server.

        If the work ends without one, it gives the outcome.
        """
        accepted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        work = self._spawn(run_id, begin, accepted, kind)
        either: list[asyncio.Future[Any]] = [accepted, work]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not accepted.done():
            return work.result()
        await asyncio.sleep(0)  # the commit is due in this pass of the loop
        return None

    def _spawn(
        self, run_id: str, begin: _Work, accepted: asyncio.Future[None] | None = None, kind: Any = ()
    ) -> asyncio.Task[Outcome[Any]]:
        if len(self._tasks) >= MAX_AT_WORK:
            raise Overloaded(f"{MAX_AT_WORK} runs are at work, which is this server's limit. Try again shortly.")

        def publish(event: Happening) -> None:
            if accepted and isinstance(event, kind) and not accepted.done():
                accepted.set_result(None)
            for feed in [feed for feed, followed in self._feeds.items() if followed == run_id]:
                feed.put_nowait(event)

        async def work() -> Outcome[Any]:
            publish(outcome := await begin(on_event=publish))
            return outcome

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

        self._tasks.add(task := asyncio.create_task(work()))
        task.add_done_callback(ended)
        return task
