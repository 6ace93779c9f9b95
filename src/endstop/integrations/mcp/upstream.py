"""The connection to one MCP server. It is opened on demand, and opened again after it was lost.

A call raises `ToolError` only if it is known that the server did not act. Any other exception leaves a write in doubt.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import subscriptions as changes
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from endstop.core.codec import Json
from endstop.core.errors import EndstopError, ToolError, UsageError
from endstop.integrations.mcp.servers import Address

START_SECONDS = 120.0
CALL_SECONDS = 600.0
MAX_PAGES = 100
KEY = "endstop/key"

_RELISTEN_SECONDS = 10.0

log = logging.getLogger("endstop.mcp")

# Errors with which a server turns a request away before it runs a tool.
_TURNED_AWAY = (
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)


class Unreachable(EndstopError):
    """A server could not be started or reached, or would not list its tools."""


class Upstream:
    """`tools` holds the definitions last listed, by the names that the policy knows."""

    def __init__(self, address: Address, on_change: Callable[[changes.ServerEvent], object] = lambda _: None) -> None:
        self.address, self.name, self._on_change = address, address.name, on_change
        self.tools: dict[str, types.Tool] = {}
        self.capabilities, self.instructions = types.ServerCapabilities(), ""
        self.stale = True  # whether `tools` may be out of date
        self._client: Client | None = None
        self._lost = asyncio.Event()
        self._holder: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()

    async def client(self) -> Client:
        """A live connection, with `tools` up to date."""
        if self._client and not (self.stale or self._lost.is_set()):
            return self._client
        async with self._opening:
            try:
                async with asyncio.timeout(START_SECONDS):
                    if (client := self._client) and not self._lost.is_set():
                        with suppress(SessionNotFoundError):
                            if self.stale:
                                await self._list(client)
                            return client
                    await self._list(client := await self._open())
                    return client
            except Exception as error:
                if self._client is None:
                    await self.close()
                advice = "Check its URL and headers." if self.address.url else "Check that its command runs by itself."
                raise Unreachable(f"The MCP server {self.name!r} did not answer: {_cause(error)}. {advice}") from error

    async def close(self) -> None:
        self._lost.set()
        if self._holder:
            if self._client is None:
                self._holder.cancel()
            await asyncio.wait([self._holder])

    async def _open(self) -> Client:
        await self.close()
        self._lost, self.stale = asyncio.Event(), True
        opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold(opened, self._lost))
        return await opened

    async def _hold(self, opened: asyncio.Future[Client], lost: asyncio.Event) -> None:
        """The SDK's connection must be entered and left by one task, and its failures must not reach the callers'."""
        try:
            transport, listening = _transport(self.address, lost), asyncio.Event()
            async with (
                Client(transport, message_handler=self._notified, cache=None, validate_tool_results=False) as client,
                anyio.create_task_group() as group,
            ):
                self.capabilities, self.instructions = client.server_capabilities, client.instructions or ""
                group.start_soon(self._listen, client, listening)
                await listening.wait()
                opened.set_result(client)
                self._client = client
                await lost.wait()
                group.cancel_scope.cancel()
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)
        finally:
            self._client = None
            lost.set()

    async def _listen(self, client: Client, listening: asyncio.Event) -> None:
        """Since revision 2026-07-28 a server tells of changes only while it is asked to."""
        wanted: dict[str, Any] = {
            f"{kind}_list_changed": True
            for kind in ("tools", "prompts", "resources")
            if getattr(getattr(self.capabilities, kind), "list_changed", False)
        }
        while wanted and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            with suppress(Exception):  # calls report a server that is down
                async with client.listen(**wanted) as events:
                    self.stale = True
                    listening.set()
                    async for _ in events:
                        pass  # `_notified` has heard it too
            self.stale = True
            listening.set()
            await asyncio.sleep(_RELISTEN_SECONDS)
        listening.set()

    async def _notified(self, message: types.ServerNotification | Exception) -> None:
        if isinstance(message, Exception):
            log.warning("The MCP server %r sent something that is not MCP: %s", self.name, type(message).__name__)
        elif event := changes.event_from_wire(message.method, message.model_dump(mode="json").get("params")):
            self.stale |= isinstance(event, changes.ToolsListChanged)
            self._on_change(event)

    async def _list(self, client: Client) -> None:
        self.stale = False  # first, so that a change during the listing is not missed
        try:
            listed = await every(client.list_tools, "tools") if self.capabilities.tools else []
        except BaseException:
            self.stale = True
            raise
        self.tools = {self.address.prefix + tool.name: tool for tool in listed}

    async def call(
        self, tool: types.Tool, args: dict[str, Json], key: str, progress: ProgressFnT | None = None
    ) -> types.CallToolResult:
        """Call the tool, provided that it is still defined as `tool`. `key` is the call's idempotency key."""
        try:
            json.dumps(args, ensure_ascii=False).encode()
        except (TypeError, UnicodeError):
            raise ToolError("MCP cannot carry these arguments exactly. Use fewer digits, and valid Unicode.") from None
        try:
            return await self._send(tool, args, key, progress)
        except SessionNotFoundError:  # the server was restarted, and turned the request away
            return await self._send(tool, args, key, progress)

    async def _send(
        self, tool: types.Tool, args: dict[str, Json], key: str, progress: ProgressFnT | None
    ) -> types.CallToolResult:
        try:
            client, lost = await self.client(), self._lost
        except Unreachable as error:
            raise ToolError(str(error), retry=True) from None
        if (current := self.tools.get(self.address.prefix + tool.name)) is not tool and current != tool:
            raise ToolError(f"The server has changed or removed {tool.name}, so the call was not sent.")
        try:
            meta: Any = {KEY: key}
            return await client.call_tool(tool.name, args, progress_callback=progress, meta=meta)
        except ValidationError:  # its text quotes the answer, which no rule has seen
            raise MCPError(types.INTERNAL_ERROR, f"The answer of {self.name!r} is not a valid MCP result.") from None
        except MCPError as error:
            if isinstance(error, SessionNotFoundError):
                lost.set()
            elif _never_left(error.__cause__):
                raise ToolError(
                    f"The MCP server {self.name!r} did not answer, so nothing was sent.", retry=True
                ) from None
            elif error.code in _TURNED_AWAY:
                raise ToolError(error.message) from None
            raise


def _never_left(cause: BaseException | None) -> bool:
    """Only if it was a call's first request that found no server. The SDK makes more, to resume one that has begun."""
    if not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) or cause.request.method != "POST":
        return False
    try:
        return not json.loads(cause.request.content)["params"].keys() & {"requestState", "inputResponses"}
    except httpx2.RequestNotRead:  # it was redirected
        return False


def check_names(upstreams: Sequence[Upstream], matters: Callable[[str], bool]) -> None:
    owners: dict[str, Upstream] = {}
    for upstream in upstreams:
        for name in filter(matters, upstream.tools):
            if (owner := owners.setdefault(name, upstream)) is not upstream:
                raise UsageError(
                    f"The servers {owner.name!r} and {upstream.name!r} both have a tool {name!r}. "
                    'Give one of them a "prefix", and use the prefixed names in the policy.'
                )


async def every(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """All the pages of a listing."""
    items, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await fetch(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            return items
    raise MCPError(types.INTERNAL_ERROR, f"its list of {field} has more than {MAX_PAGES} pages")


def _cause(error: BaseException) -> str:
    while inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None:
        error = inner
    if isinstance(error, TimeoutError):
        return f"nothing came in {START_SECONDS:g} seconds"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:300].rstrip(".")


@asynccontextmanager
async def _transport(address: Address, lost: asyncio.Event) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if address.url:
            http = httpx2.AsyncClient(headers=dict(address.headers), timeout=httpx2.Timeout(30.0, read=None))
            await stack.enter_async_context(http)
            streams = streamable_http_client(address.url, http_client=http, keep_open_on_network_error=True)
        else:
            program, *words = address.command
            server = StdioServerParameters(command=program, args=words, env=dict(address.env), cwd=address.cwd)
            streams = stdio_client(server)
        incoming, outgoing = await stack.enter_async_context(streams)
        yield _Watched(incoming, lost), outgoing


class _Watched:
    """Tells when a server's messages end. A write that is sent after that would be in doubt for no reason."""

    def __init__(self, stream: Any, lost: asyncio.Event) -> None:
        self._stream, self._lost = stream, lost

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except Exception:
            self._lost.set()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()
