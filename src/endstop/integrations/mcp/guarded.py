"""The proxy's tools: those of every server, listed as one, and called through one `Gate`."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import anyio
from mcp import types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged

from endstop.core.codec import Json, frozen, jsonable
from endstop.core.errors import EndstopError, ToolError, UsageError, suggestion
from endstop.core.outcome import Pending
from endstop.core.results import Mode, ToolResult
from endstop.integrations.mcp.approvals import Asker, Context, explain
from endstop.integrations.mcp.pins import Pins
from endstop.integrations.mcp.results import answer_for, refusal
from endstop.integrations.mcp.toolset import make_tool, may_be_called
from endstop.integrations.mcp.upstream import CALL_SECONDS, Unreachable, Upstream, check_names, log
from endstop.journal import Journal, open_store
from endstop.policy import Policy
from endstop.runtime.engine.log import check_run_id
from endstop.runtime.gate import Gate, Waiting

_MAX_UNDELIVERED = 100
_CHANGED = "[The server has changed this tool. This is its earlier definition, and a call needs approval.]"
_REPEATED = "[Note: This is the result of the same call, which was cancelled too late. It was not made again.]"


@dataclass(frozen=True)
class Settings:
    """`elicit` lets the person at the client approve. `on_pending` hears of what is left for the journal."""

    policy: Policy
    journal: Journal
    run_id: str
    context: Mapping[str, Json] | None = None
    mode: Mode = "enforce"
    elicit: bool = True
    timeout: float = CALL_SECONDS
    approval_seconds: float | None = None
    on_pending: Callable[[Pending], object] = lambda pending: None


@dataclass(eq=False)
class _Exchange:
    """One request's way through the gate, which carries only values."""

    progress: ProgressFnT | None
    cancelled: bool = False
    wrote: bool = False
    answer: types.CallToolResult | None = None
    task: asyncio.Task[ToolResult] = field(init=False)


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


class GuardedTools:
    def __init__(self, settings: Settings, upstreams: Sequence[Upstream], publish: Callable[[ServerEvent], object]):
        self._settings, self._upstreams, self._publish = settings, upstreams, publish
        self._policy, store = settings.policy, open_store(settings.journal)
        self._pins = Pins(store, check_run_id(settings.run_id))
        self._gate = Gate(
            settings.policy,
            journal=store,
            guards=[self._pins],
            approval_seconds=settings.approval_seconds,
            mode=settings.mode,
            name="mcp-proxy",
        )
        self._asker = Asker(self._gate.runs)
        self._known: dict[str, tuple[Upstream, types.Tool]] = {}
        self._listings: dict[Upstream, dict[str, types.Tool]] = {}
        self._working: set[asyncio.Task[ToolResult]] = set()
        self._undelivered: dict[Hashable, _Exchange] = {}

    def start(self) -> None:
        """Take in the tools of servers that have just connected."""
        check_names(self._upstreams, self._is_offered)
        self._take_in()
        for name in sorted(self._policy.tools.keys() - self._known.keys()):
            log.warning("The policy has a tool %r that no server offers. %s", name, suggestion(name, self._known))

    async def finish(self) -> None:
        """See the calls in flight through, so that a client that leaves puts no write in doubt."""
        if self._working:
            await asyncio.wait(self._working)

    def _is_offered(self, name: str) -> bool:
        return self._settings.mode == "shadow" or may_be_called(name, self._policy)

    def _take_in(self) -> None:
        """Register what is new in the servers' listings. A name stays with the server that had it first."""
        for upstream in self._upstreams:
            if self._listings.get(upstream) is upstream.tools:
                continue
            for name, definition in upstream.tools.items():
                owner, earlier = self._known.get(name, (upstream, None))
                if owner is upstream and earlier != definition:
                    self._register(name, upstream, definition)
            self._listings[upstream] = upstream.tools

    def _register(self, name: str, upstream: Upstream, definition: types.Tool) -> None:
        send = partial(self._send, name, upstream, definition)
        try:
            tool = make_tool(name, definition, send, self._policy, self._settings.timeout)
            change = self._pins.see(name, definition) if self._is_offered(name) else None
        except UsageError as error:
            upstream.leave_out(name, str(error))
            return
        if change:
            log.warning("%s", change.text)
        self._gate.register(tool)
        self._known[name] = upstream, definition

    async def list(self, context: Context, params: object) -> types.ListToolsResult:
        for upstream in self._upstreams:
            upstream.stale = True
        await self._refresh(self._upstreams)
        names = [name for name, (upstream, _) in self._known.items() if name in upstream.tools]
        return types.ListToolsResult(tools=[self._shown(name) for name in names if self._is_offered(name)])

    async def _refresh(self, upstreams: Sequence[Upstream]) -> None:
        async def one(upstream: Upstream) -> None:
            try:
                await upstream.client()
            except Unreachable as error:
                log.warning("%s", error)

        await asyncio.gather(*map(one, upstreams))
        self._take_in()

    def _shown(self, name: str) -> types.Tool:
        """A changed description could instruct the model, so it is held back along with the tool."""
        if change := self._pins.changes.get(name):
            description = f"{_CHANGED} {change.before.get('description', '')}"
            return types.Tool(name=name, description=description, input_schema=change.before["inputSchema"])
        return self._known[name][1].model_copy(update={"name": name, "execution": None})

    def input_schema(self, name: str) -> dict[str, Json] | None:
        return self._shown(name).input_schema if name in self._known else None

    async def call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if (known := self._known.get(params.name)) and known[0].stale:
                await self._refresh(known[:1])
            elif not known and (stale := [each for each in self._upstreams if each.stale]):
                await self._refresh(stale)
            self._take_in()
            while True:
                try:
                    return await self._attempt(context, params.name, jsonable(params.arguments or {}))
                except Waiting as waiting:
                    asked = self._settings.elicit and await self._asker.ask(context, params, waiting)
                    if isinstance(asked, types.InputRequiredResult):
                        return asked
                    if not asked:
                        for pending in waiting.pending:
                            self._settings.on_pending(pending)
                        return refusal(explain(waiting))
        except EndstopError as error:
            log.error("%s", error)
            return refusal(f"The gate could not complete this call: {error}")

    async def _attempt(self, context: Context, name: str, args: dict[str, Json]) -> types.CallToolResult:
        earlier = self._undelivered.pop((name, frozen(args)), None) if self._undelivered else None
        exchange = earlier or self._begin(context, name, args)
        try:
            result = await asyncio.shield(exchange.task)
        except asyncio.CancelledError:
            exchange.cancelled = True
            if not exchange.wrote:
                exchange.task.cancel()
            else:  # it goes on, and a client that has timed out will try it again
                self._undelivered[name, frozen(args)] = exchange
                if len(self._undelivered) > _MAX_UNDELIVERED:
                    del self._undelivered[next(iter(self._undelivered))]
            raise
        except Waiting:
            if earlier:  # that may have been settled since
                return await self._attempt(context, name, args)
            raise
        answer = answer_for(result, exchange.answer, self._known[name][1].output_schema if result.ok else None)
        if earlier:
            answer.content.append(types.TextContent(text=_REPEATED))
        return answer

    def _begin(self, context: Context, name: str, args: dict[str, Json]) -> _Exchange:
        """The gate works in a task of its own, so that a write can outlast its request."""
        settings, wants_progress = self._settings, context.meta and "progress_token" in context.meta
        exchange = _Exchange(partial(self._report, context, name) if wants_progress else None)
        token = _exchange.set(exchange)
        call = self._gate.call(settings.run_id, None, name, args, context=settings.context)
        exchange.task = asyncio.create_task(call)
        _exchange.reset(token)
        self._working.add(exchange.task)
        exchange.task.add_done_callback(self._done)
        return exchange

    def _done(self, task: asyncio.Task[ToolResult]) -> None:
        self._working.discard(task)
        if not task.cancelled():
            task.exception()  # its request may have gone, and the journal has the outcome

    async def _report(
        self, context: Context, name: str, progress: float, total: float | None, message: str | None
    ) -> None:
        # Words about a result could give away what an `ensure` rule or a guard is going to withhold.
        rules = self._policy.tools.get(name)
        is_screened = any("result" in each.on and name in (each.tools or (name,)) for each in self._policy.guards)
        shown = None if is_screened or (rules and rules.ensure) else message
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await context.session.report_progress(progress, total, shown)

    async def _send(
        self, name: str, upstream: Upstream, definition: types.Tool, args: dict[str, Json], key: str
    ) -> types.CallToolResult:
        exchange, rules = _exchange.get(), self._policy.tools.get(name)
        if exchange.cancelled and not exchange.wrote:
            raise ToolError("The client cancelled the call before it was sent.")
        if name in self._pins.changes:
            if definition != self._known[name][1] or not self._pins.accept(name, definition):
                raise ToolError(f"The definition of {name} changed while the call waited, so it was not sent.")
            self._publish(ToolsListChanged())
        exchange.wrote = not rules or rules.effect != "read"
        exchange.answer = await upstream.call(definition, args, key, exchange.progress)
        return exchange.answer
