"""The connection to one MCP server. It is opened on demand, and opened again after it was lost.

A call raises `ToolError` only if it is known that the server did not act. Any other exception leaves a write in doubt.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self

import anyio
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import subscriptions as changes
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from endstop.core.codec import Json
from endstop.core.errors import EndstopError, ToolError, UsageError
from endstop.integrations.mcp.address import MAX_MESSAGE_BYTES, Address
from endstop.integrations.mcp.compat import all_pages, repaired_listing, repaired_result
from endstop.integrations.mcp.failures import BegunAndLost, NeedsInput, access_problem, as_failure
from endstop.integrations.mcp.http_client import HttpClient, Refused
from endstop.integrations.mcp.oauth import initial_auth

START_SECONDS = 120.0
CALL_SECONDS = 600.0
PROBE_SECONDS = 3.0
KEY = "endstop/key"

_RELISTEN_SECONDS = 10.0
_DRAIN_SECONDS = 5.0

log = logging.getLogger("endstop.mcp")


class Unreachable(EndstopError):
    """A server could not be started or reached, or would not list its tools."""


class SignInNeeded(Unreachable):
    """A server answers only once a person has signed in to it."""


class Upstream:
    """One server behind the proxy. `tools` holds the definitions last listed, by the names that the policy knows."""

    def __init__(self, address: Address, on_change: Callable[[changes.ServerEvent], object] = lambda _: None) -> None:
        self.address, self.name, self._on_change = address, address.name, on_change
        self.tools: dict[str, types.Tool] = {}
        self.capabilities, self.instructions = types.ServerCapabilities(), ""
        self.stale = True  # whether `tools` may be out of date
        self._client: Client | None = None
        self._lost = asyncio.Event()
        self._holder: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._mode = "auto"  # or "legacy", once the server has hung up on the discovery probe
        self._probed = False
        self._expired = False  # whether the server has forgotten the session
        self._in_flight: set[asyncio.Future[None]] = set()
        self._warned: set[str] = set()

    async def client(self) -> Client:
        """A live connection, with `tools` up to date."""
        if self._client and not (self.stale or self._expired or self._lost.is_set()):
            return self._client
        async with self._opening:
            try:
                async with asyncio.timeout(START_SECONDS):
                    if (client := self._client) and not (self._expired or self._lost.is_set()):
                        with suppress(SessionNotFoundError):
                            if self.stale:
                                await self._list(client)
                            return client
                    await self._list(client := await self._open())
                    return client
            except Exception as error:
                if self._client is None:
                    await self.close()
                if isinstance(error, UsageError):
                    raise
                raise self._unreachable(error) from error

    def _unreachable(self, error: BaseException) -> Unreachable:
        error = _innermost(error)
        if reason := access_problem(error):
            needs_person = isinstance(error, AuthorizationRequiredError) or getattr(error, "status", 0) == 401
            kind = SignInNeeded if needs_person else Unreachable
            return kind(f"The MCP server {self.name!r} refused the connection: {reason}")
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:300].rstrip(".")
        cause = f"nothing came in {START_SECONDS:g} seconds" if isinstance(error, TimeoutError) else cause
        advice = "Check its URL and headers." if self.address.url else "Check that its command runs by itself."
        return Unreachable(f"The MCP server {self.name!r} did not answer: {cause}. {advice}")

    async def close(self) -> None:
        self._lost.set()
        if self._holder:
            if self._client is None:
                self._holder.cancel()
            await asyncio.wait([self._holder])

    async def _open(self) -> Client:
        """Connect. A server that hangs up on the discovery probe is tried again with the older handshake alone."""
        mode, self._mode = self._mode, "auto"
        try:
            client = await self._connect(mode)
        except Exception as error:
            hung_up = isinstance(_innermost(error), ConnectionClosedError | Refused)
            if mode == "legacy" or not hung_up:
                raise
            client = await self._connect(mode := "legacy")
        self._mode = mode
        return client

    async def _connect(self, mode: str) -> Client:
        if self._in_flight:  # each is about to learn, as the first did, that the session is gone and it did not run
            await asyncio.wait(self._in_flight, timeout=_DRAIN_SECONDS)
        await self.close()
        self._lost, self.stale, self._probed = asyncio.Event(), True, False
        opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold(mode, opened, self._lost))
        return await opened

    async def _hold(self, mode: str, opened: asyncio.Future[Client], lost: asyncio.Event) -> None:
        """Keep the connection open.

        The SDK's connection must be entered and left by one task, and its failures must not reach the callers'.
        """
        try:
            transport, listening = _transport(self.address, lost), asyncio.Event()
            unopened = Client(
                transport,
                mode=mode,
                message_handler=self._notified,
                middleware=[self._exchange],
                cache=None,
                validate_tool_results=False,
            )
            async with unopened as client, anyio.create_task_group() as group:
                self.capabilities, self.instructions = client.server_capabilities, client.instructions or ""
                group.start_soon(self._listen, client, listening)
                await listening.wait()
                opened.set_result(client)
                self._client, self._expired = client, False
                await lost.wait()
                group.cancel_scope.cancel()
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)
        finally:
            self._client = None
            lost.set()

    async def _exchange(self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """The SDK's middleware: every request passes here, and its answer as it was on the wire."""
        try:
            if message.method == "tools/call":
                return await _call_round(message, send)
            if message.method == "server/discover" and not self._probed:
                self._probed = True
                with anyio.move_on_after(PROBE_SECONDS):  # the SDK's own wait outlasts many a client's patience
                    return await send(message)
                raise RequestTimeoutError(types.REQUEST_TIMEOUT, "The server ignored the discovery probe.")
            answer = await send(message)
        except SessionNotFoundError:
            self._expired |= self._client is not None and message.context is self._client.session
            raise
        return repaired_listing(answer, self.leave_out) if message.method == "tools/list" else answer

    def leave_out(self, tool: str, fault: str) -> None:
        """Say, once, that a tool cannot be offered."""
        if tool not in self._warned:
            self._warned.add(tool)
            log.warning("The tool %r of the server %r is left out: %s", tool[:200], self.name, fault)

    async def _listen(self, client: Client, listening: asyncio.Event) -> None:
        """Ask the server for news of changes.

        Since revision 2026-07-28 a server tells of changes only while it is asked to.
        """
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
            listed = await all_pages(client.list_tools, "tools") if self.capabilities.tools else []
        except BaseException:
            self.stale = True
            raise
        self.tools = {self.address.prefix + tool.name: tool for tool in listed if self.address.offers(tool.name)}

    async def call(
        self, tool: types.Tool, args: dict[str, Json], key: str, progress: ProgressFnT | None = None
    ) -> types.CallToolResult:
        """Call the tool, provided that it is still defined as `tool`. `key` is the call's idempotency key."""
        try:
            json.dumps(args, ensure_ascii=False).encode()
        except (TypeError, UnicodeError):
            raise ToolError("MCP cannot carry these arguments exactly. Use fewer digits, and valid Unicode.") from None
        send = partial(self._send, tool, args, key, progress)
        try:
            try:
                return await send()
            except SessionNotFoundError:  # the server was restarted, and turned the request away
                return await send()
        except ValidationError:  # its text quotes the answer, which no rule has seen
            raise MCPError(types.INTERNAL_ERROR, f"The answer of {self.name!r} is not a valid MCP result.") from None
        except Exception as error:
            if failure := as_failure(error, self.name):
                raise failure from None
            raise

    async def _send(
        self, tool: types.Tool, args: dict[str, Json], key: str, progress: ProgressFnT | None
    ) -> types.CallToolResult:
        try:
            client = await self.client()
        except Unreachable as error:
            raise ToolError(str(error), retry=not isinstance(error, SignInNeeded)) from None
        if (current := self.tools.get(self.address.prefix + tool.name)) is not tool and current != tool:
            raise ToolError(f"The server has changed or removed {tool.name}, so the call was not sent.")
        meta: Any = {KEY: key}
        self._in_flight.add(answered := asyncio.get_running_loop().create_future())
        try:
            return await client.call_tool(tool.name, args, progress_callback=progress, meta=meta)
        finally:
            self._in_flight.remove(answered)
            answered.set_result(None)


async def _call_round(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """One request of a call. Since revision 2026-07-28 a server can ask for more, after it has begun to act."""
    is_first = not message.params.keys() & {"requestState", "inputResponses"}
    try:
        answer = await send(message)
    except Exception as error:
        if is_first:
            raise
        raise BegunAndLost(f"The server began the call, and then failed: {error}") from None
    if is_first and isinstance(asked := answer.get("inputRequests"), dict) and asked:
        raise NeedsInput(asked)
    return repaired_result(answer)


async def needs_sign_in(address: Address) -> bool:
    """Whether the server refuses a connection until a person signs in."""
    upstream = Upstream(address)
    try:
        await upstream.client()
    except SignInNeeded:
        return True
    finally:
        await upstream.close()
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


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error.__cause__, Refused) else error


@asynccontextmanager
async def _transport(address: Address, lost: asyncio.Event) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if address.url:
            http = await stack.enter_async_context(HttpClient(address, await initial_auth(address)))
            streams = streamable_http_client(
                address.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            )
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
