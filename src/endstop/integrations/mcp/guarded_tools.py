"""A client's tool call, through the gate to its server and back.

A write that was sent is seen through, whatever becomes of its request. If its answer is lost, an identical call gets
that answer, or else is put to a person: it is never just sent again.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from mcp import types
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.effects import ToolCall
from endstop.core.errors import EndstopError, ToolError, suggestion
from endstop.core.outcome import Why
from endstop.core.results import ToolResult
from endstop.integrations.mcp.approvals import REPEAT, Asker, Context, explain
from endstop.integrations.mcp.call_state import Call, Exchange, Record
from endstop.integrations.mcp.catalog import Catalog, Listed
from endstop.integrations.mcp.connections import Connections
from endstop.integrations.mcp.delivery import Deliveries, Delivery
from endstop.integrations.mcp.pins import Pins
from endstop.integrations.mcp.results import answer_for, refusal
from endstop.integrations.mcp.settings import Settings
from endstop.integrations.mcp.toolset import with_sender
from endstop.integrations.mcp.unanswered_calls import Unanswered
from endstop.integrations.mcp.upstream import Upstream, log
from endstop.journal import open_store
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.runtime.engine.log import check_run_id
from endstop.runtime.gate import Gate, Waiting
from endstop.tools.tool import AnyTool, ToolContext

_REPEATED = "[Note: This is the result of the same call, which was cancelled too late. It was not made again.]"
_SHOWN_CHARS = 500


class LostAnswer(Guard):
    """Asks an operator about one call that repeats a write whose answer was lost."""

    async def on_call(self, run: Run, call: ToolCall) -> Verdict:
        return Verdict("ask", REPEAT)


class GuardedTools:
    def __init__(self, settings: Settings, upstreams: Sequence[Upstream], publish: Callable[[ServerEvent], object]):
        self._settings, self._policy, self._publish = settings, settings.policy, publish
        store = open_store(settings.journal)
        self._pins = Pins(store, check_run_id(settings.name))
        self._gate = Gate(
            settings.policy,
            journal=store,
            guards=[self._pins],
            facts=settings.facts,
            approval_seconds=settings.approval_seconds,
            mode=settings.mode,
            name="mcp-proxy",
        )
        self._gate._setup.asks_duplicates = False  # it would ask after every restart, for want of knowing what arrived
        self.catalog = Catalog(settings, upstreams, self._pins, self._send, self._register)
        self.connections = Connections(settings, self._gate)
        self.deliveries = Deliveries()
        self._unanswered = Unanswered(settings.policy, self._gate.runs, self.connections)
        self._asker = Asker(self._gate.runs)
        self._awaited: dict[str, Exchange] = {}  # by record: the writes whose requests still wait for them

    def _register(self, tool: AnyTool) -> None:
        """Let a named run try an idempotent call again after a crash.

        A connection's run must not: a later connection may have changed the same thing since.
        """
        if self._settings.run_id:
            self._gate.register(tool)

    async def list(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await self.catalog.list_for(self.connections.caller(context)))

    async def call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        return await self.through_gate(context, params, params.name, params.arguments or {})

    async def through_gate(
        self,
        context: Context,
        params: types.InputResponseRequestParams,
        name: str,
        args: Mapping[str, object],
        listed: Listed | None = None,
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Call a tool, by default the catalog's of that name, and ask the person at the client for any approvals."""
        delivery, caller = self.deliveries.expect(context), self.connections.caller(context)
        try:
            with self.connections.using(context) as connection:
                listed = listed or await self.catalog.find(name)
                call = self._unanswered.call(connection, name, jsonable(args))
                while True:
                    try:
                        return await self._answer(context, delivery, call, listed)
                    except Waiting as waiting:
                        asked = self._settings.elicit and await self._asker.ask(context, params, waiting, caller)
                        if isinstance(asked, types.InputRequiredResult):
                            return asked
                        if not asked:
                            for pending in waiting.pending:
                                self._settings.on_pending(pending)
                            return refusal(explain(waiting, connection.run_id if caller.subject else None))
        except EndstopError as error:
            log.error("%s", error)
            shown = "Its operator has been told why." if caller.subject else error
            return refusal(f"The gate could not complete this call: {shown}")
        except asyncio.CancelledError:
            delivery.end(False)
            raise

    async def _answer(
        self, context: Context, delivery: Delivery, call: Call, listed: Listed | None
    ) -> types.CallToolResult:
        if earlier := self._last_lost_duplicate(call):
            with suppress(Waiting):  # a person may have settled that since
                answer = await self._outcome(earlier, delivery)
                if earlier.happened:
                    answer.content.append(types.TextContent(text=_REPEATED))
                    return answer
        records = self._unanswered.of(call)
        request = self._unanswered.earlier_request(call, records)
        if request and request.undecided:
            raise Waiting(Why.AWAITING_APPROVAL, "", request.undecided)
        exchange = self._begin(context, call, listed, records)
        try:
            answer = await self._outcome(exchange, delivery)
        except Waiting as waiting:
            if request and self._unanswered.carry_over(request, waiting.pending):
                return await self._answer(context, delivery, call, listed)
            if waiting.why is Why.AWAITING_APPROVAL and self.connections.keep(call.connection):
                self._unanswered.add(call, waits=True)
            raise
        if exchange.wrote and exchange.happened and not exchange.is_lost:
            answer.content += self._lost_calls_notice(call, delivery)
        return answer

    def _last_lost_duplicate(self, call: Call) -> Exchange | None:
        """An identical write whose answer was lost, if the connection has sent no other since."""
        last = call.connection.last_write
        if last and last in call.connection.lost and last.call.prefix == call.prefix:
            call.connection.lost.remove(last)
            return last
        return None

    def _lost_calls_notice(self, call: Call, delivery: Delivery) -> Sequence[types.TextContent]:
        """Tell of this tool's earlier writes whose answers were lost. A client that knows may mean to repeat one."""
        notes = []
        for each in [each for each in call.connection.lost if each.call.tool == call.tool and each.happened]:
            call.connection.lost.remove(each)
            delivery.on_end(partial(self._delivered, each))
            shown = f"{call.tool}({dumps(each.call.args):.{_SHOWN_CHARS}})"
            notes.append(
                types.TextContent(text=f"[Note: The earlier call {shown} was cancelled too late, and happened.]")
            )
        return notes

    def _begin(self, context: Context, call: Call, listed: Listed | None, records: Sequence[Record]) -> Exchange:
        connection, wants_progress = call.connection, context.meta and "progress_token" in context.meta
        exchange = Exchange(call, listed, partial(self._report, context, call.tool) if wants_progress else None)
        own, guards = None, []
        if listed and listed.tool.effect == "write":
            sent = [each for each in records if not (each.waits or self._is_awaited(each, call))]
            exchange.records = [each for each in sent if self._unanswered.may_have_happened(call, each)]
            guards = [LostAnswer()] if exchange.records else []
            exchange.records.append(own := self._unanswered.add(call))
            self._awaited[own.key] = exchange
        waits = [each for each in records if each.waits and each.run_id == connection.run_id]
        tool = with_sender(listed.tool, partial(self._send, listed, exchange)) if listed else call.tool
        exchange.task = asyncio.create_task(
            self._gate.call(connection.run_id, None, tool, call.args, context=connection.caller.context, guards=guards)
        )
        connection.tasks.add(exchange.task)
        exchange.task.add_done_callback(partial(self._finished, exchange, own, waits))
        return exchange

    def _is_awaited(self, record: Record, call: Call) -> bool:
        """Whether the same client still waits for that write, and so means this one to be another."""
        exchange = self._awaited.get(record.key)
        return exchange is not None and exchange.call.connection is call.connection and not exchange.is_lost

    def _finished(
        self, exchange: Exchange, own: Record | None, waits: Sequence[Record], task: asyncio.Task[ToolResult]
    ) -> None:
        """Remove the records that the outcome has made needless."""
        exchange.call.connection.tasks.discard(task)
        has_result = not task.cancelled() and not task.exception()
        if has_result:
            self._unanswered.remove(waits)
        if own and not (exchange.happened if has_result else exchange.wrote):
            self._unanswered.remove([own])
        if own and (exchange.is_lost or not exchange.happened):
            self._awaited.pop(own.key, None)

    async def _outcome(self, exchange: Exchange, delivery: Delivery) -> types.CallToolResult:
        delivery.on_end(lambda succeeded: None if succeeded else self._mark_lost(exchange))
        await asyncio.wait([exchange.task])
        if exchange.task.cancelled():
            return refusal("The client left before the call was sent.")
        result = exchange.task.result()
        if result.happened:
            delivery.on_end(partial(self._delivered, exchange))
        if exchange.listed is None and result.rules == ("tool",):
            names = self.catalog.names_for(exchange.call.connection.caller)
            reason = f"[tool] There is no tool {result.tool[:200]!r} here. {suggestion(result.tool, names)}"
            result = replace(result, reason=reason)
        schema = exchange.listed.definition.output_schema if exchange.listed and result.ok else None
        return answer_for(result, exchange.answer, schema)

    def _mark_lost(self, exchange: Exchange) -> None:
        """Note that an answer is lost.

        The client will not get this answer. A call that is not yet a write under way is dropped.
        """
        exchange.is_lost = True
        for record in exchange.records:
            self._awaited.pop(record.key, None)
        if not exchange.wrote:
            exchange.task.cancel()
        elif exchange.listed and exchange.listed.tool.effect == "write":
            exchange.call.connection.lost.append(exchange)

    def _delivered(self, exchange: Exchange, succeeded: bool) -> None:
        if succeeded:
            self._unanswered.remove(exchange.records)
            for record in exchange.records:
                self._awaited.pop(record.key, None)

    async def _report(
        self, context: Context, name: str, progress: float, total: float | None, message: str | None
    ) -> None:
        # Words about a result could give away what an `ensure` rule or a guard is going to withhold.
        is_screened = any("result" in each.on and name in (each.tools or (name,)) for each in self._policy.guards)
        shown = None if is_screened or self._policy.rules_for(name).ensure else message
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await context.session.report_progress(progress, total, shown)

    async def _send(
        self, listed: Listed, exchange: Exchange | None, args: dict[str, Json], context: ToolContext
    ) -> types.CallToolResult:
        _, definition, tool, send = listed
        if exchange and exchange.is_lost and not exchange.wrote:
            raise ToolError("The client cancelled the call before it was sent.")
        if tool.name in self._pins.changes:
            is_current = self.catalog.known[tool.name] is listed
            if not (is_current and self._pins.accept(tool.name, definition, context.run_id)):
                raise ToolError(f"The definition of {tool.name} changed while the call waited, so it was not sent.")
            self._publish(ToolsListChanged())
        if exchange is None:
            return await send(args, context.key, None)
        if tool.effect != "read":
            exchange.wrote, exchange.call.connection.last_write = True, exchange
        exchange.answer = await send(args, context.key, exchange.progress)
        return exchange.answer
