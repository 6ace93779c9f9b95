"""What every request passes first. Only health and sign-in are open, so a route that is added later is closed."""

import asyncio
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from endstop.console.rendering import CSP, problem, sign_in_page, wants_page
from endstop.console.tokens import GATE, Caller, Tokens
from endstop.core.errors import JournalError

LOOPBACK = ("localhost", "127.0.0.1", "::1")

_SAFE = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": CSP,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def cookie_name(request: Request) -> str:
    """The name of the session's cookie. Browsers share cookies between the ports of a host."""
    return f"endstop-{(request.scope.get('server') or ('', 0))[1]}"


class AccessControl:
    def __init__(self, app: ASGIApp, tokens: Tokens, url: str, on_failure: Callable[[Exception], Response]) -> None:
        self._app, self._tokens, self._on_failure = app, tokens, on_failure
        self._origin, self._hosts = url.lower(), {*LOOPBACK, urlsplit(url).hostname}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return None

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # Routes see the path undecoded, so that a run's id may hold a slash.
        scope["path"] = scope["raw_path"].decode("latin-1") if scope.get("raw_path") else quote(scope["path"])
        request = Request(scope)
        try:
            refusal = None if scope["path"] == "/health" else self._check_site(request) or await self._admit(request)
        except JournalError as error:
            refusal = self._on_failure(error)
        return await (refusal or self._app)(scope, receive, send_with_headers)

    def _check_site(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            name = None
        if name is None or name not in self._hosts:  # as when another site's name is made to resolve to this machine
            return problem(400, "This server does not answer to that host name. Start it with --url to give its own.")
        is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link
        if is_foreign or (origin is not None and origin.lower() not in (f"http://{host}", self._origin)):
            return problem(403, "Requests from other sites are refused.")
        return None

    async def _admit(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if (request.method, path) == ("POST", "/sign-in"):
            return None
        if (caller := await asyncio.to_thread(self._identify, request)) is None:
            if wants_page(request):
                query = request.scope["query_string"].decode("latin-1")
                return sign_in_page(f"{path}?{query}".rstrip("?") if request.method == "GET" else "/")
            return problem(401, "Send a valid token, as the header `Authorization: Bearer TOKEN`.")
        if GATE in caller.roles and not path.startswith(("/api/gates/", "/openapi.json")):
            return problem(403, "A gate's token is for /api/gates only, since a run's record shows what is withheld.")
        request.state.caller = caller
        return None

    def _identify(self, request: Request) -> Caller | None:
        if header := request.headers.get("authorization"):
            scheme, _, token = header.partition(" ")
            return self._tokens.identify(token.strip()) if scheme.lower() == "bearer" else None
        # A browser adds the cookie by itself, so a change also needs the Origin that it gives for our own pages.
        if (session := request.cookies.get(cookie_name(request))) and (
            request.method in _SAFE or "origin" in request.headers
        ):
            return self._tokens.identify_session(session)
        return None
