"""An MCP server that stands in front of others."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp.server import NotificationOptions, Server

from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.delivery import ReportingStream
from endstop.integrations.mcp.guarded_tools import GuardedTools
from endstop.integrations.mcp.passthrough import Passthrough
from endstop.integrations.mcp.resources import GuardedResources
from endstop.integrations.mcp.settings import Settings
from endstop.integrations.mcp.stdio import standard_streams
from endstop.integrations.mcp.upstream import Upstream


class ProxyServer(Server[Any]):
    def __init__(self, tools: GuardedTools, instructions: str) -> None:
        super().__init__(
            "endstop",
            version=version("endstop"),
            instructions=instructions or None,
            get_tool_input_schema=tools.catalog.input_schema,
            on_list_tools=tools.list,
            on_call_tool=tools.call,
        )
        self.tools = tools
        self.middleware.clear()  # the SDK's spans cost time on every call, and the journal is the proxy's record

    def create_initialization_options(self, _: object = None, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Say that lists can change. Over HTTP the SDK calls this itself, with no options."""
        return super().create_initialization_options(NotificationOptions(True, True, True), *args, **kwargs)

    async def run(self, read_stream: Any, write_stream: Any, *args: Any, **kwargs: Any) -> None:
        await super().run(read_stream, ReportingStream(write_stream, self.tools.deliveries), *args, **kwargs)


@asynccontextmanager
async def connected(upstreams: Sequence[Upstream]) -> AsyncIterator[None]:
    """Connect to all of the servers, or raise the first one's error."""
    try:
        for outcome in await asyncio.gather(*(each.client() for each in upstreams), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        yield
    finally:
        await asyncio.gather(*(each.close() for each in upstreams))


@asynccontextmanager
async def proxy(
    settings: Settings, addresses: Sequence[Address], *, idle_seconds: float | None = None
) -> AsyncIterator[ProxyServer]:
    """A server for one client on streams or, given how long a connection may be idle, for many."""
    relay = Passthrough()
    relay.upstreams = upstreams = [Upstream(address, relay.publish) for address in addresses]
    tools = GuardedTools(settings, upstreams, relay.publish)
    async with connected(upstreams):
        tools.catalog.start()
        server = ProxyServer(tools, "\n\n".join(each.instructions for each in upstreams if each.instructions))
        relay.install(server, GuardedResources(settings.policy, tools))
        sweeping = asyncio.create_task(tools.connections.sweep(idle_seconds=idle_seconds))
        try:
            yield server
        finally:
            relay.close()
            sweeping.cancel()
            await tools.connections.close_all()
            await asyncio.wait([sweeping])


async def serve_stdio(settings: Settings, addresses: Sequence[Address]) -> None:
    """Serve until the client closes its end, or sends SIGTERM as many do."""
    async with proxy(settings, addresses) as server, standard_streams() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
