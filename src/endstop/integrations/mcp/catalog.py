"""The tools of all the proxy's servers, as one list."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.integrations.mcp.callers import Caller
from endstop.integrations.mcp.pins import Pins
from endstop.integrations.mcp.settings import Settings
from endstop.integrations.mcp.toolset import GET_PROMPT, READ_RESOURCE, make_tool
from endstop.integrations.mcp.upstream import Unreachable, Upstream, check_names, log
from endstop.integrations.mcp.visibility import barred_by_context, may_be_called
from endstop.tools.tool import AnyTool, ToolContext

Request = Callable[[dict[str, Json], str, ProgressFnT | None], Awaitable[types.CallToolResult]]

_CHANGED = "[The server has changed this tool. This is its earlier definition, and a call needs approval.]"


class Listed(NamedTuple):
    """A tool as last defined. `send` takes the arguments, the idempotency key and a way to report progress."""

    upstream: Upstream | None
    definition: types.Tool
    tool: AnyTool
    send: Request


class Catalog:
    """The tools that the proxy offers.

    `send` makes a call that no client waits for. `on_new` hears of each tool that is new or changed.
    """

    def __init__(
        self,
        settings: Settings,
        upstreams: Sequence[Upstream],
        pins: Pins,
        send: Callable[[Listed, None, dict[str, Json], ToolContext], Awaitable[types.CallToolResult]],
        on_new: Callable[[AnyTool], object],
    ) -> None:
        self._settings, self._policy, self._upstreams, self._pins = settings, settings.policy, upstreams, pins
        self._send, self._on_new = send, on_new
        self.known: dict[str, Listed] = {}
        self._listings: dict[Upstream, dict[str, types.Tool]] = {}

    def start(self) -> None:
        """Take in the tools of servers that have just connected."""
        check_names(self._upstreams, self._is_offered)
        self._add_listings()
        for name in sorted(self._policy.tools.keys() - self.known.keys() - {READ_RESOURCE.name, GET_PROMPT.name}):
            log.warning("The policy has a tool %r that no server offers. %s", name, suggestion(name, self.known))

    async def list_for(self, caller: Caller) -> list[types.Tool]:
        for upstream in self._upstreams:
            upstream.stale = True
        await self._refresh(self._upstreams)
        return [self._shown(name) for name in self.names_for(caller)]

    def names_for(self, caller: Caller) -> list[str]:
        names = [name for name, each in self.known.items() if each.upstream and name in each.upstream.tools]
        return self.visible(names, caller)

    def visible(self, names: list[str], caller: Caller) -> list[str]:
        """Those of these tools that the caller could ever be allowed."""
        barred = () if self._settings.mode == "shadow" else barred_by_context(names, self._policy, caller.context)
        return [name for name in names if self._is_offered(name) and name not in barred]

    async def find(self, name: str) -> Listed | None:
        """The tool's current definition. Its server is asked if that may have changed."""
        candidates = [self.known[name].upstream] if name in self.known else self._upstreams
        await self._refresh([each for each in candidates if each and each.stale])
        return self.known.get(name)

    def input_schema(self, name: str) -> dict[str, Json] | None:
        return self._shown(name).input_schema if name in self.known else None

    def _is_offered(self, name: str) -> bool:
        return self._settings.mode == "shadow" or may_be_called(name, self._policy)

    async def _refresh(self, upstreams: Sequence[Upstream]) -> None:
        async def one(upstream: Upstream) -> None:
            try:
                await upstream.client()
            except Unreachable as error:
                log.warning("%s", error)

        if upstreams:
            await asyncio.gather(*map(one, upstreams))
        self._add_listings()

    def _add_listings(self) -> None:
        """Add what is new in the servers' listings. A name stays with the server that had it first."""
        for upstream in self._upstreams:
            if self._listings.get(upstream) is upstream.tools:
                continue
            for name, definition in upstream.tools.items():
                known = self.known.get(name)
                if not known or (known.upstream is upstream and known.definition != definition):
                    self._add(name, upstream, definition)
            self._listings[upstream] = upstream.tools

    def entry(self, name: str, upstream: Upstream | None, definition: types.Tool, request: Request) -> Listed:
        """A tool whose calls `request` makes. Raises `UsageError` for a bad name or schema."""

        def send(args: dict[str, Json], context: ToolContext) -> Awaitable[types.CallToolResult]:
            return self._send(listed, None, args, context)

        tool = make_tool(name, definition, self._policy, self._settings.timeout, send)
        listed = Listed(upstream, definition, tool, request)
        return listed

    def _add(self, name: str, upstream: Upstream, definition: types.Tool) -> None:
        try:
            listed = self.entry(name, upstream, definition, partial(upstream.call, definition))
            change = self._pins.see(name, definition) if self._is_offered(name) else None
        except UsageError as error:
            upstream.leave_out(name, str(error))
            return
        if change:
            log.warning("%s", change.text)
        self.known[name] = listed
        self._on_new(listed.tool)

    def _shown(self, name: str) -> types.Tool:
        """A tool as clients are shown it.

        A changed description could instruct the model, so it is held back along with the tool.
        """
        if change := self._pins.changes.get(name):
            description = f"{_CHANGED} {change.before.get('description', '')}"
            return types.Tool(name=name, description=description, input_schema=change.before["inputSchema"])
        return self.known[name].definition.model_copy(update={"name": name, "execution": None})
