"""The server's background work: sweeping the journal, and waking the runs that can go on."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from endstop.console.dispatch import Carrier, Overloaded, logger
from endstop.console.history import Version
from endstop.console.remote_gate import RemoteGate
from endstop.console.watcher import RunSnapshot, Watcher
from endstop.core import events as ev
from endstop.core.errors import EndstopError
from endstop.journal import Store
from endstop.policy import Policy
from endstop.runtime.agent import Agent

SWEEP_SECONDS = 0.5
RETRY_SECONDS = 30.0  # before a run that a wake did not move is woken again


class Waker:
    """Wakes the runs that the watcher finds due. `swept` is the time of the last sweep."""

    def __init__(
        self,
        store: Store,
        watcher: Watcher,
        carrier: Carrier,
        *,
        agents: Mapping[str, Agent[Any]],
        gates: Mapping[str, RemoteGate],
        policies: Mapping[str, Policy],
        problems: dict[str, str],
    ) -> None:
        self._store, self._watcher, self._carrier, self._problems = store, watcher, carrier, problems
        self._agents, self._gates, self._policies = agents, gates, policies
        self.swept = 0.0
        self.catching_up: dict[str, asyncio.Task[None]] = {}
        self._due: dict[str, RunSnapshot] = {}
        self._woken: dict[str, tuple[Version, float]] = {}

    async def wake_if_due(self, run_id: str) -> None:
        """Wake a run now if it is due. Only for speed: what was posted is durable, and the next sweep would find it."""
        if (seen := await asyncio.to_thread(self._watcher.look, run_id)).due == 0:
            await self._wake(run_id, seen)

    async def sweep(self) -> None:
        self._due = await asyncio.to_thread(self._watcher.sweep)
        self.swept = time.time()

    async def wake_due(self) -> None:
        """Wake the runs that are due. It is apart from the sweep, so that a carrier which hangs freezes no inbox."""
        due, self._due = self._due, {}
        self._woken = {run_id: woken for run_id, woken in self._woken.items() if self.swept < woken[1]}
        for run_id, seen in due.items():
            await self._wake(run_id, seen)

    async def _wake(self, run_id: str, seen: RunSnapshot) -> None:
        agent, version = seen.agent, seen.version
        if run_id in self._woken and self._woken[run_id][0] == version:
            return
        self._woken[run_id] = version, time.time() + RETRY_SECONDS
        if agent in self._gates and run_id not in self.catching_up:
            self.catching_up[run_id] = asyncio.create_task(self._catch_up(self._gates[agent], run_id))
        elif agent in self._agents and await asyncio.to_thread(self._may_belong_to_other_agent, seen):
            self._problems[run_id] = (
                "This run's agent has no name, and its tools, guards or policy are not those of the served one. "
                "So it may be another agent's, and goes on here only if an operator resumes it."
            )
        elif agent in self._agents:
            try:
                await self._carrier.wake(agent, run_id)
            except Overloaded:
                self._woken.pop(run_id, None)
            except EndstopError as error:
                logger.error("Run %r could not be woken, and will be tried again: %s", run_id, error)

    def _may_belong_to_other_agent(self, seen: RunSnapshot) -> bool:
        """Whether a run may belong to another agent than the served one.

        Every agent without a name has the same one, so its runs are told by tools, guards and policy name.
        """
        if seen.agent != ev.ROOT_ACTOR or not (then := seen.versions):
            return False
        now, stored = self._agents[seen.agent]._spec.versions, self._store.policies.get(then.policy)
        is_edited = stored and (policy := self._policies.get(seen.agent)) and policy.name == stored.name
        has_same_parts = set(then.tools or ()) == set(now.tools or ()) and set(then.guards) <= set(now.guards)
        return not (has_same_parts and (then.policy == now.policy or is_edited))

    async def _catch_up(self, gate: RemoteGate, run_id: str) -> None:
        try:
            await gate.catch_up(run_id)
        except EndstopError as error:
            logger.error("Run %r cannot take up its decision: %s", run_id, error)
        finally:
            del self.catching_up[run_id]


async def repeat(job: Callable[[], Awaitable[None]]) -> None:
    """Run a job for ever. However many runs wait, a job is given at most a third of the time."""
    while True:
        began, pause = time.monotonic(), SWEEP_SECONDS
        try:
            await job()
        except Exception as error:
            logger.error(
                "Background work failed, and will be tried again: %s",
                error,
                exc_info=not isinstance(error, EndstopError),
            )
            pause = 5.0
        await asyncio.sleep(max(pause, min(2 * (time.monotonic() - began), 10.0)))
