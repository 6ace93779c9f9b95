"""A gate for calls that another program makes, perhaps several at once, and may never report."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from endstop.core import events as ev
from endstop.core.decisions import Decision
from endstop.core.errors import UsageError
from endstop.core.results import ToolResult
from endstop.gate.ledger import Ledger
from endstop.gate.states import State
from endstop.journal.halts import halt_of
from endstop.kernel.scope import Scope
from endstop.runtime.engine.execution import failed, result_from
from endstop.runtime.engine.jobs import Job
from endstop.runtime.engine.results import finish_write
from endstop.runtime.gate import KEYED, Gate, deliverable
from endstop.runtime.operator.decisions import decide
from endstop.tools.tool import AnyTool


class DetachedGate(Gate):
    """A gate whose calls another program makes. An admitted call blocks nothing and is never in doubt.

    Its `before` statements and limits count from its admission, and its `after` and history from its report.
    """

    @asynccontextmanager
    async def opened(self, run_id: str, context: Callable[[], Mapping[str, Any]]) -> AsyncIterator[Ledger]:
        """Keep a run from other processes, and give its ledger to read. `context` is asked only if the run is new."""
        async with self._leases.hold(run_id, None if self._setup.store.last(run_id) else context()) as lease:
            if lease.session.ledger.asks:
                lease.session.read_inbox()
            yield lease.session.ledger

    async def decide(self, run_id: str, pending_id: str, decision: Decision) -> None:
        """Record a decision that the other program got from its user, unless someone has decided already."""
        async with self._leases.hold(run_id, None) as lease:
            decide(self._setup.store, lease.session.ledger, pending_id, decision, racing=True)
            lease.session.read_inbox()

    def halt_on(self, tool: AnyTool) -> str:
        """What an operator's halt of this tool says, or nothing."""
        setup = self._setup
        name = setup.policy.name if setup.policy else ""
        halt = halt_of(setup.store, name, tool.name) if setup.effect_of(tool) != "read" else None
        return halt.describe() if halt else ""

    async def start(
        self,
        run_id: str,
        key: str,
        tool: str | AnyTool,
        args: Mapping[str, Any],
        *,
        context: Mapping[str, Any] | None = None,
        actor: str = ev.ROOT_ACTOR,
    ) -> ToolResult | None:
        """Admit a call.

        `None` if the call may be made, and otherwise its result. Raises `Waiting` if a person is needed first.
        """
        return await self._call(run_id, key, tool, args, context, actor, (), "detach")

    async def report(
        self, run_id: str, key: str, value: object = None, *, error: str | None = None, partial: bool = False
    ) -> ToolResult:
        """Record what a started call gave, or its `error`, which may be `partial`. The first report stands."""
        async with self._leases.hold(run_id, None) as lease:
            session = lease.session
            call = session.ledger.calls.get(KEYED + key)
            if call is None or call.state not in (State.DETACHED, State.FINISHED):
                raise UsageError(f"The call {key!r} has not been admitted, so there is nothing to report.")
            await session.lock.acquire(write=True)
            try:
                async with session.shared_lock(write=True):
                    if call.state is State.DETACHED:
                        session.check_time()
                        job = Job.of(session, call, Scope(actor=call.actor))
                        ending = result_from(job, value) if error is None else failed(job, error, partial=partial)
                        await finish_write(job, ending)
            finally:
                session.lock.release(write=True)
            await session.log.commit()
            result = await deliverable(session, call)
            assert result
            return result
