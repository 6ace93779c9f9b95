"""Takes segments of runs from Temporal, and tells Temporal of the runs that the journal says can go on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import Worker

from endstop.core.errors import EndstopError, JournalError, RunBusy
from endstop.journal.chain import BrokenChain
from endstop.journal.index import ERASED
from endstop.runtime.agent import Agent
from endstop.runtime.temporal.dispatcher import Dispatcher, queue_of
from endstop.runtime.temporal.segment import advance, ready, runs_needing_timers
from endstop.runtime.temporal.workflow import SEGMENT, KeepMoving

SWEEP_SECONDS = 1.0
TIMER_SWEEP_SECONDS = 60.0

_BEAT = timedelta(seconds=0.5)
_log = logging.getLogger("endstop.worker")


async def work(dispatcher: Dispatcher, stop: asyncio.Event, *, slots: int = 100) -> None:
    """Work on up to `slots` runs of each agent at once, until `stop` is set.

    Writes that have begun are then seen through, and their runs are left to other workers.
    """
    client = await dispatcher.client()
    try:
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=dispatcher.namespace))
    except RPCError as error:
        raise dispatcher.failure(error) from None
    workers = []
    for name, agent in dispatcher.agents.items():
        agent.runs.store.exists()  # a wrong URL fails now, and not once for each run
        worker = Worker(
            client,
            task_queue=queue_of(name),
            workflows=[KeepMoving],
            activities=[_segment_of(agent)],
            max_concurrent_activities=slots,
            max_concurrent_workflow_tasks=10,  # a busy worker that took more would let them time out, and redo them
            max_cached_workflows=0,  # a history is a few events, and a cache would tie it to a worker that may die
            max_heartbeat_throttle_interval=2 * _BEAT,
        )
        workers.append(worker)
        _log.info("Working for %r, with the journal %s.", name, agent.runs.store.location)
    async with asyncio.TaskGroup() as group:
        for worker in workers:
            group.create_task(worker.run())
        sweepers = [group.create_task(_keep_sweeping(dispatcher))]
        sweepers += [group.create_task(_keep_setting_timers(dispatcher, name)) for name in dispatcher.agents]
        await stop.wait()
        for sweeper in sweepers:
            sweeper.cancel()
        await asyncio.gather(*(worker.shutdown() for worker in workers))


def _segment_of(agent: Agent[Any]) -> Callable[[str], Awaitable[float | None]]:
    @activity.defn(name=SEGMENT)
    async def segment(run_id: str) -> float | None:
        beating = asyncio.create_task(_send_heartbeats())
        try:
            if (row := agent.runs.store.summary(run_id)) and row.status == ERASED:
                return None
            status, rest = await advance(agent, run_id)
        except (Exception, asyncio.CancelledError) as error:
            failure = _reported(agent, run_id, error)
        else:
            _log.info("%s: %s", run_id, status)
            return rest
        finally:
            beating.cancel()
        raise failure  # out here it has no cause, which Temporal would store, text and all

    return segment


def _reported(agent: Agent[Any], run_id: str, error: BaseException) -> ApplicationError:
    """Log an error here, and give Temporal only its kind."""
    is_routine = isinstance(error, RunBusy | asyncio.CancelledError)
    may_pass = is_routine or (isinstance(error, JournalError) and not isinstance(error, BrokenChain))
    if not is_routine:
        follows = "It will be tried again." if may_pass else "Mend the cause, then resume the run."
        _log.log(logging.WARNING if may_pass else logging.ERROR, "%s: %s %s", run_id, _said(agent, error), follows)
    return ApplicationError(
        "See the worker's log.",
        type=type(error).__name__,
        non_retryable=not may_pass,
        next_retry_delay=2 * _BEAT if is_routine else None,
        category=ApplicationErrorCategory.BENIGN if may_pass else ApplicationErrorCategory.UNSPECIFIED,
    )


def _said(agent: Agent[Any], error: BaseException) -> str:
    return str(agent._setup.scrub(f"{type(error).__name__}: {error}")).rstrip(".") + "."


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(_BEAT.total_seconds())
        activity.heartbeat()


async def _keep_sweeping(dispatcher: Dispatcher) -> None:
    """Keep waking the runs that can go on.

    This is how `endstop approve`, which knows nothing of Temporal, gets a run going.
    """
    while True:
        for name, agent in dispatcher.agents.items():
            try:
                for run_id, strike_off in ready(agent.runs.store, name):
                    if run_id is not None:
                        await dispatcher.wake(name, run_id)
                    strike_off()
                    await asyncio.sleep(0)
            except EndstopError as error:
                _log.warning("Cannot look for runs to wake just now. %s", error)
        await asyncio.sleep(SWEEP_SECONDS)


async def _keep_setting_timers(dispatcher: Dispatcher, name: str) -> None:
    """Wake each waiting run that Temporal may not know. One that is not due yet only gets its timer."""
    seen: dict[str, object] = {}
    while True:
        try:
            for run_id in runs_needing_timers(dispatcher.agents[name].runs.store, name, seen):
                if run_id is not None:
                    await dispatcher.wake(name, run_id)
                await asyncio.sleep(0)
        except EndstopError as error:
            _log.warning("Cannot look for runs that need a timer just now. %s", error)
        await asyncio.sleep(TIMER_SWEEP_SECONDS)
