"""Hands runs to workers."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from endstop.core.budget import Budget
from endstop.core.errors import EndstopError, UsageError, suggestion
from endstop.core.model import Options
from endstop.journal.postgres import PostgresStore
from endstop.journal.store import TASK_PREFIX
from endstop.runtime.agent import Agent
from endstop.runtime.earlier_messages import EarlierMessage
from endstop.runtime.engine.log import check_run_id, no_such_run
from endstop.runtime.inputs import Instructions
from endstop.runtime.model.images import ImageSource
from endstop.runtime.temporal.segment import enqueue, enqueue_turn, grant
from endstop.runtime.temporal.workflow import WAKE, WORKFLOW

DEFAULT_ADDRESS = "127.0.0.1:7233"

_PATIENCE = timedelta(seconds=10)
_SILENCE = 5.0  # seconds, where the journal has no leases to go by


class TemporalError(EndstopError):
    """Temporal cannot be reached, or has refused. The journal is intact."""


def queue_of(agent_name: str) -> str:
    return f"endstop/{quote(agent_name, safe='', errors='surrogatepass')}"


class Dispatcher:
    """Starts and wakes the runs of `agents`, each known by its `name`, on whichever `endstop worker` is free.

    What is not given here comes from Temporal's own settings, such as `TEMPORAL_ADDRESS` and `TEMPORAL_API_KEY`.
    """

    def __init__(
        self, agents: Iterable[Agent[Any]], *, address: str | None = None, namespace: str | None = None
    ) -> None:
        self.agents: dict[str, Agent[Any]] = {}
        for agent in agents:
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise UsageError(f"Two agents are named {agent.name!r}. Give each its own, as in Agent(name='sales').")
        try:
            self._settings = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise UsageError(f"Cannot read Temporal's settings: {error}") from None
        self.address = self._settings["target_host"] = address or self._settings.get("target_host") or DEFAULT_ADDRESS
        self.namespace = self._settings["namespace"] = namespace or self._settings.get("namespace") or "default"
        self._client: Client | None = None

    async def start(
        self,
        agent_name: str,
        task: str,
        *,
        run_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        images: Iterable[ImageSource] = (),
        messages: Iterable[EarlierMessage] = (),
        instructions: Instructions | None = None,
        options: Options | None = None,
        budget: Budget | None = None,
    ) -> str:
        """Start a run, and give its id. It is journalled by then, and a worker will take it up whatever else fails.

        The keywords are those of `Agent.run`. For `deps`, give the agent `deps_from`.
        """
        agent = self._agent(agent_name)
        await self.client()
        run_id = enqueue(
            agent,
            task,
            run_id,
            context,
            images=images,
            messages=messages,
            instructions=instructions,
            options=options,
            budget=budget,
        )
        await self._announce(agent, run_id)
        return run_id

    async def send(
        self,
        agent_name: str,
        run_id: str,
        text: str,
        *,
        images: Iterable[ImageSource] = (),
        instructions: Instructions | None = None,
        options: Options | None = None,
        budget: Budget | None = None,
    ) -> None:
        """Queue the conversation's next turn, with the same promise. Raises `RunBusy` while the run is at work."""
        agent = self._agent(agent_name)
        await self.client()
        enqueue_turn(agent, run_id, text, images=images, instructions=instructions, options=options, budget=budget)
        await self._announce(agent, run_id)

    async def wake(self, agent_name: str, run_id: str, *, budget: Budget | None = None) -> None:
        """Have a worker resume the run. It does no harm if the run is at work, has ended or still waits.

        `budget` is as for `Agent.resume`, and raises `RunBusy` while the run is at work.
        """
        store, queue = self._agent(agent_name).runs.store, queue_of(agent_name)
        if not store.first(check_run_id(run_id)):
            raise no_such_run(store, run_id)
        if budget is not None:
            await self.client()
            await grant(self._agent(agent_name), run_id, budget)
        silence = store.lease_seconds if isinstance(store, PostgresStore) else _SILENCE
        try:
            await (await self.client()).start_workflow(
                WORKFLOW,
                args=[run_id, silence],
                id=f"{queue}/{run_id}",
                task_queue=queue,
                start_signal=WAKE,
                rpc_timeout=_PATIENCE,
            )
        except RPCError as error:
            raise self.failure(error) from None

    async def client(self) -> Client:
        if self._client is None:
            try:
                self._client = await asyncio.wait_for(Client.connect(**self._settings), _PATIENCE.total_seconds())
            except (RuntimeError, ValueError, TimeoutError) as error:
                raise self.failure(error) from None
        return self._client

    def failure(self, error: Exception) -> TemporalError:
        said = "the connection was refused" if "ConnectionRefused" in str(error) else str(error)[:300] or "no answer"
        return TemporalError(
            f"Cannot use Temporal at {self.address}, namespace {self.namespace!r}: {said.rstrip('.')}. "
            "Check the address and the namespace, or start a server to try things with: temporal server start-dev"
        )

    async def _announce(self, agent: Agent[Any], run_id: str) -> None:
        store = agent.runs.store
        try:
            notes = store.inbox(
                TASK_PREFIX + run_id
            )  # now, since a later turn's may be there by the time of the answer
            await self.wake(agent.name, run_id)
            for number, _ in notes:
                store.mark_announced(number)
        except EndstopError as error:
            logging.getLogger("endstop").warning("Run %r is queued, and a worker will find it. %s", run_id, error)

    def _agent(self, name: str) -> Agent[Any]:
        if name not in self.agents:
            raise UsageError(f"There is no agent named {name!r}. {suggestion(name, self.agents)}")
        return self.agents[name]
