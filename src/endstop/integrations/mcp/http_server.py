"""Serves the proxy over streamable HTTP: to this machine, to whoever has a shared token, or to an issuer's users."""

import asyncio
import hmac
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import current_thread, main_thread
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.client.streamable_http import MCP_SESSION_ID
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

from endstop.core.errors import UsageError
from endstop.integrations.mcp import connections
from endstop.integrations.mcp.address import Address, host_of
from endstop.integrations.mcp.callers import Issuer, JwtVerifier
from endstop.integrations.mcp.delivery import reporting_app
from endstop.integrations.mcp.proxy import ProxyServer, proxy
from endstop.integrations.mcp.settings import Settings

TOKEN_VARIABLE = "ENDSTOP_PROXY_TOKEN"
MIN_TOKEN_CHARS = 16


@dataclass(frozen=True)
class Listening:
    """Where the proxy listens.

    `place` is `PORT` or `HOST:PORT`. `public_url` is the proxy's URL as clients know it, if that is another.
    """

    place: str
    token: str = field(default="", repr=False)
    issuer: Issuer | None = None
    public_url: str = ""


async def serve_http(
    settings: Settings, addresses: Sequence[Address], listening: Listening, on_ready: Callable[[str], object]
) -> None:
    host, port = _host_and_port(listening)
    issuer, context = listening.issuer, settings.context or {}
    verifier = await asyncio.to_thread(JwtVerifier, issuer, settings.policy, context) if issuer else None
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {listening.place}: {error.strerror}. Choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/mcp"
    with listener:
        async with proxy(settings, addresses, idle_seconds=connections.IDLE_SECONDS) as server:
            options = _authentication(issuer, verifier, listening.public_url or url) if issuer and verifier else {}
            app = reporting_app(_closing_sessions(server, server.streamable_http_app(host=host, **options)))
            app = _requiring(listening.token, app) if listening.token else app
            on_ready(url)
            with _deferring_sigterm():
                await uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2)).serve(
                    [listener]
                )


def _host_and_port(listening: Listening) -> tuple[str, int]:
    host, _, port = listening.place.rpartition(":")
    host, token = host.strip("[]") or "127.0.0.1", listening.token
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise UsageError(f"--listen takes PORT or HOST:PORT, such as 8080, not {listening.place!r}.")
    if listening.issuer and token:
        raise UsageError(f"A request has one bearer token, so unset {TOKEN_VARIABLE} to use --issuer.")
    if listening.public_url and not host_of(listening.public_url):
        raise UsageError(f"--public-url must be like https://example.com/mcp, not {listening.public_url!r}.")
    # The SDK checks the Host and Origin headers for these three alone.
    is_open = host not in ("127.0.0.1", "localhost", "::1") and not listening.issuer
    if (token or is_open) and len(token) < MIN_TOKEN_CHARS:
        raise UsageError(
            f"To listen on {host}, give --issuer, or set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_CHARS} "
            "characters that clients send as a bearer token."
        )
    return host, int(port)


def _authentication(issuer: Issuer, verifier: JwtVerifier, public_url: str) -> dict[str, Any]:
    """The SDK's options for checking tokens, and for telling clients where to get one."""
    origin = "{}://{}".format(*urlsplit(public_url))
    auth = {
        "issuer_url": issuer.url,
        "resource_server_url": public_url,
        "required_scopes": list(issuer.scopes) or None,
        "validate_token_resource": False,  # the verifier checks the audience, which need not be a URL
    }
    return {
        "token_verifier": verifier,
        "auth": AuthSettings.model_validate(auth),
        # A web page has no token, so the Host header, which a TLS proxy may rewrite, need not be checked.
        "transport_security": TransportSecuritySettings(validate_host=False, allowed_origins=[origin]),
    }


def _closing_sessions(server: ProxyServer, app: Any) -> Any:
    """Close a session's connection once the SDK has let its client delete it."""

    async def closing(scope: Any, receive: Any, send: Any) -> None:
        async def sending(message: Any) -> None:
            if message.get("status") == 200 and (session_id := Headers(scope=scope).get(MCP_SESSION_ID)):
                await server.tools.connections.close_session(session_id)
            await send(message)

        await app(scope, receive, sending if scope.get("method") == "DELETE" else send)

    return closing


def _requiring(token: str, app: Any) -> Any:
    async def checked(scope: Any, receive: Any, send: Any) -> None:
        kind, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_known = kind.lower() == b"bearer" and hmac.compare_digest(given, token.encode())
        refusal = PlainTextResponse("A bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"})
        await (app if is_known or scope["type"] == "lifespan" else refusal)(scope, receive, send)

    return checked


@contextmanager
def _deferring_sigterm() -> Iterator[None]:
    """Keep SIGTERM from ending the process at once.

    Uvicorn stops on SIGTERM and then raises it again, which would kill the proxy before its writes had ended.
    """
    if current_thread() is not main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
