"""An MCP server that stands in front of others, and serves on standard input or over HTTP."""

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp.server import NotificationOptions, Server

from endstop.core.errors import UsageError
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.guarded import GuardedTools, Settings
from endstop.integrations.mcp.pipes import standard_streams
from endstop.integrations.mcp.relay import Relay
from endstop.integrations.mcp.upstream import Upstream

TOKEN_VARIABLE = "ENDSTOP_PROXY_TOKEN"
MIN_TOKEN_CHARS = 16


class _Server(Server[Any]):
    def create_initialization_options(self, _: object = None, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Over HTTP the SDK calls this itself, with no way to say that lists can change."""
        return super().create_initialization_options(NotificationOptions(True, True, True), *args, **kwargs)


@asynccontextmanager
async def connected(upstreams: Sequence[Upstream]) -> AsyncIterator[None]:
    """All of the servers, or an error."""
    try:
        for outcome in await asyncio.gather(*(each.client() for each in upstreams), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        yield
    finally:
        await asyncio.gather(*(each.close() for each in upstreams))


@asynccontextmanager
async def proxy(settings: Settings, addresses: Sequence[Address]) -> AsyncIterator[Server[Any]]:
    relay = Relay()
    relay.upstreams = upstreams = [Upstream(address, relay.publish) for address in addresses]
    tools = GuardedTools(settings, upstreams, relay.publish)
    async with connected(upstreams):
        tools.start()
        server = _Server(
            "endstop",
            version=version("endstop"),
            instructions="\n\n".join(each.instructions for each in upstreams if each.instructions) or None,
            get_tool_input_schema=tools.input_schema,
            on_list_tools=tools.list,
            on_call_tool=tools.call,
        )
        relay.install(server)
        try:
            yield server
        finally:
            relay.close()
            await tools.finish()


async def serve_stdio(settings: Settings, addresses: Sequence[Address]) -> None:
    async with proxy(settings, addresses) as server, standard_streams() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve_http(
    settings: Settings, addresses: Sequence[Address], place: str, token: str, on_ready: Callable[[str], object]
) -> None:
    """`place` is `PORT` or `HOST:PORT`. With a `token`, each request must bear it."""
    import uvicorn

    host, port = _place(place, token)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {place}: {error.strerror}. Choose another address or port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        async with proxy(settings, addresses) as server:
            app = server.streamable_http_app(host=host)
            config = uvicorn.Config(_behind(token, app) if token else app, log_config=None, timeout_graceful_shutdown=2)
            on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/mcp")
            await uvicorn.Server(config).serve([listener])


def _place(place: str, token: str) -> tuple[str, int]:
    host, _, port = place.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise UsageError(f"--listen takes PORT or HOST:PORT, such as 8080, not {place!r}.")
    # The SDK checks the Host and Origin headers for these three alone.
    if (token or host not in ("127.0.0.1", "localhost", "::1")) and len(token) < MIN_TOKEN_CHARS:
        raise UsageError(
            f"To listen on {host}, set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_CHARS} characters. "
            "Clients send it as a bearer token."
        )
    return host, int(port)


def _behind(token: str, app: Any) -> Any:
    from starlette.responses import PlainTextResponse

    async def checked(scope: Any, receive: Any, send: Any) -> None:
        kind, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        if scope["type"] == "lifespan" or (kind.lower() == b"bearer" and hmac.compare_digest(given, token.encode())):
            await app(scope, receive, send)
        else:
            await PlainTextResponse("A bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"})(
                scope, receive, send
            )

    return checked
