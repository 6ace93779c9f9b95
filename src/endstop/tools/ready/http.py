"""HTTP to listed sites only.

- Every request is checked against the list, on the very URL object that is then sent.
- No redirect is followed, since no rule would see the next URL. The model must ask for it.
- A site's headers go to that site alone. The model sets no header, and no cookie is kept.
- A write is sent once, to the URL that the policy saw, and raises `ToolError` only if it certainly did not happen.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from endstop.core.codec import Json, dumps
from endstop.core.errors import ToolError, UsageError, suggestion
from endstop.tools.ready.addresses import has_dot_segments, is_public_name, public_addresses
from endstop.tools.ready.limits import check_limits
from endstop.tools.tool import AnyTool, Tool, ToolContext

if TYPE_CHECKING:
    from httpx2 import URL, AsyncHTTPTransport, Request, Response

READS = ("GET", "HEAD")
WRITES = ("POST", "PUT", "PATCH", "DELETE")
MAX_URL_CHARS = 8000
# By these, HTTP says that a request was turned away. A 408 or a 409 can come from one that was begun.
REFUSALS = frozenset((*range(400, 408), *range(410, 418), 421, 422, 426, 428, 429, 431, 451))

SECRET = re.compile(r"\{([\w.-]+)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class OutcomeUnknown(Exception):
    """The request may have reached the site. For a write, the run is then in doubt."""


@dataclass(frozen=True)
class Site:
    """One scheme, host and port, such as `https://api.example.com`, and the methods allowed there.

    - `headers`: sent to this site only. `{name}` in a value stands for the agent's secret of that name.
    - `refusals`: the statuses by which this site promises that a write changed nothing, in place of HTTP's usual ones.
    - `private`: whether its name may resolve to an address that is not public. Only plain HTTP needs it.
    """

    origin: str
    methods: Collection[str] = ("GET",)
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    refusals: Collection[int] = ()
    private: bool = False

    def __post_init__(self) -> None:
        try:
            url = parse_url(self.origin)
        except ToolError as error:
            raise UsageError(str(error)) from None
        if url.raw_path != b"/" or url.fragment or not re.fullmatch(rb"[a-z0-9._:-]+", url.raw_host, re.I):
            raise UsageError(
                f"A site is one scheme, host and port, with no path or wildcard, not {self.origin!r}. "
                "Limit paths with a rule on args.url in the policy."
            )
        methods = tuple(map(str.upper, [self.methods] if isinstance(self.methods, str) else self.methods))
        for method in methods or ("",):
            if method not in READS + WRITES:
                raise UsageError(f"{self.origin} cannot allow {method!r}. {suggestion(method, READS + WRITES)}")
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise UsageError(f"{name!r} cannot name a header of {self.origin}. Use letters, digits and -.")
        if wrong := [status for status in self.refusals if status not in range(300, 600)]:
            raise UsageError(f"The refusals of {self.origin} must be statuses from 300 to 599, not {wrong}.")
        self.__dict__.update(origin=origin_of(url), methods=methods, headers=dict(self.headers))

    def filled_headers(self, context: ToolContext) -> dict[str, str]:
        filled = {}
        for name, template in self.headers.items():
            filled[name] = value = SECRET.sub(lambda found: context.secret(found[1]), template)
            if not _HEADER_VALUE.fullmatch(value):  # the library's own error would quote the secret
                raise ToolError(f"The header {name} must be printable ASCII, with no space or newline at its ends.")
        return filled


def parse_url(text: str) -> URL:
    from httpx2 import URL, InvalidURL

    if len(text) > MAX_URL_CHARS:
        raise ToolError(f"The URL has {len(text)} characters, and the limit is {MAX_URL_CHARS}.")
    try:
        url = URL(text)
    except (InvalidURL, UnicodeError) as error:
        raise ToolError(f"{text[:200]!r} is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo:
        raise ToolError("Expected a whole URL that starts with https:// or http://, with no user name or password.")
    return url


def _plain_url(text: str) -> URL:
    url = parse_url(text)
    if has_dot_segments(text):
        raise ToolError("The URL has . or .. in its path, so no rule can tell where it leads. Leave them out.")
    return url


def origin_of(url: URL) -> str:
    return f"{url.scheme}://{url.netloc.decode('ascii')}"


async def _routes(request: Request, site: Site, seconds: float) -> list[Request]:
    """The request, for each address that it may be sent to. Over TLS the certificate shows whose address it is."""
    from httpx2 import Request

    host = request.url.raw_host.decode("ascii")
    if site.private or request.url.scheme == "https" or not is_public_name(host):
        return [request]
    try:
        addresses = await asyncio.wait_for(public_addresses(host), seconds)
    except TimeoutError:
        raise ToolError(f"Cannot connect to {site.origin}: its name did not resolve in time.") from None
    # Each names its address, since a second look-up could give another.
    same: dict[str, Any] = {"headers": request.headers, "stream": request.stream, "extensions": request.extensions}
    return [Request(request.method, request.url.copy_with(host=address), **same) for address in addresses]


async def send_once(
    transport: AsyncHTTPTransport, site: Site, request: Request, deadline: float, timeout: float
) -> Response:
    """The response, with its body still to be read. Raises `ToolError` only if nothing was sent."""
    import httpx2

    *first, last = await _routes(request, site, timeout / 4)
    try:
        async with asyncio.timeout_at(deadline):
            for route in first:
                with suppress(httpx2.ConnectError):
                    return await transport.handle_async_request(route)
            return await transport.handle_async_request(last)
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        raise ToolError(f"Cannot connect to {origin_of(request.url)}: {str(error) or 'timed out'}") from None
    except TimeoutError:
        raise OutcomeUnknown(f"{request.url} did not answer in {timeout:g} seconds.") from None
    except httpx2.HTTPError as error:
        raise OutcomeUnknown(f"{request.url} gave no answer: {error!r}") from None


async def read_body(response: Response, deadline: float, max_bytes: int) -> tuple[bytes, bool]:
    """What arrived in time, and whether that is all. The status is known by now, so nothing here is an error."""
    from httpx2 import HTTPError

    body = bytearray()
    chunks: Any = response.aiter_bytes()
    try:
        async with asyncio.timeout_at(deadline), aclosing(chunks):
            async for chunk in chunks:
                body += chunk
                if len(body) > max_bytes:
                    return bytes(body[:max_bytes]), False
    except (TimeoutError, HTTPError):
        return bytes(body), False
    return bytes(body), True


def _listing(sites: Collection[Site], methods: Collection[str]) -> str:
    allowed = {site.origin: [method for method in site.methods if method in methods] for site in sites}
    return "; ".join(f"{', '.join(verbs)} on {origin}" for origin, verbs in allowed.items() if verbs)


@dataclass(frozen=True)
class _Client:
    sites: Mapping[str, Site]
    timeout: float
    max_bytes: int

    async def get(self, context: ToolContext, url: str, method: str = "GET") -> dict[str, Json]:
        request = self._request(context, method, _plain_url(url))
        try:
            reply = await self._exchange(request, asyncio.get_running_loop().time() + self.timeout)
        except OutcomeUnknown as error:
            raise ToolError(str(error)) from None
        if reply["status"] >= 400:
            raise ToolError(_answered(reply))
        if reply["status"] in (301, 302, 303, 307, 308) and reply["location"]:
            target = self._request(context, method, parse_url(reply["location"]), redirected=True).url
            raise ToolError(f"{url} redirects to {target}. Ask for that URL, so that the policy can judge it.")
        return reply

    async def send(self, context: ToolContext, method: str, url: str, body: Json = None) -> dict[str, Json]:
        headers, content = {"Idempotency-Key": context.key}, b""
        if body is not None:
            text, kind = (body, "text/plain; charset=utf-8") if isinstance(body, str) else (dumps(body), "")
            headers["Content-Type"] = kind or "application/json"
            try:
                content = text.encode()
            except UnicodeError:
                raise ToolError("The body is not valid Unicode.") from None
        if len(content) > self.max_bytes:
            raise ToolError(f"The body has {len(content)} bytes, and the limit is {self.max_bytes}.")
        request = self._request(context, method, _plain_url(url), headers=headers, content=content)
        reply = await self._exchange(request, asyncio.get_running_loop().time() + self.timeout)
        if reply["status"] in (self.sites[origin_of(request.url)].refusals or REFUSALS):
            raise ToolError(_answered(reply))
        if reply["status"] >= 400:
            raise OutcomeUnknown(_answered(reply))
        return reply

    def _request(
        self,
        context: ToolContext,
        method: str,
        url: URL,
        *,
        redirected: bool = False,
        headers: Mapping[str, str] | None = None,
        content: bytes = b"",
    ) -> Request:
        """Build a request. This is the only place that does, so none escapes the list."""
        from httpx2 import Headers, Request

        site = self.sites.get(origin_of(url))
        if site is None or method not in site.methods:
            what = f"A redirect to {origin_of(url)}" if redirected else f"{method} on {origin_of(url)}"
            raise ToolError(f"{what} is not allowed. Allowed: {_listing(self.sites.values(), READS + WRITES)}.")
        sent = Headers({"User-Agent": "endstop", "Accept": "*/*", "Accept-Encoding": "gzip", **(headers or {})})
        sent.update(site.filled_headers(context))
        # Connecting ends before the deadline does, since only then is it certain that nothing was sent.
        limits = {"timeout": {"connect": self.timeout / 2}}
        return Request(method, url, headers=sent, content=content or None, extensions=limits)

    async def _exchange(self, request: Request, deadline: float) -> dict[str, Json]:
        import httpx2

        # A bare transport follows no redirect, keeps no cookie, and takes no proxy from the environment.
        async with httpx2.AsyncHTTPTransport() as transport:
            response = await send_once(transport, self.sites[origin_of(request.url)], request, deadline, self.timeout)
            async with aclosing(response):
                body, whole = await read_body(response, deadline, self.max_bytes)
        try:
            location = str(request.url.join(response.headers["location"]))
        except (KeyError, httpx2.InvalidURL, ValueError):
            location = None
        return {
            "url": str(request.url),
            "status": response.status_code,
            "content_type": response.headers.get("content-type", ""),
            "location": location,
            "body": _text(body, response.charset_encoding),
            "truncated": not whole,
        }


def _text(body: bytes, charset: str | None) -> str:
    """Decode a body. This never fails: a wrong label on a reply must not put a finished write in doubt."""
    try:
        return body.decode(charset or "utf-8", "replace")
    except (LookupError, ValueError):
        return body.decode("utf-8", "replace")


def _answered(reply: dict[str, Json]) -> str:
    return f"{reply['url']} answered {reply['status']}: {reply['body'][:1000]}"


def http_tools(*sites: Site, name: str = "http", timeout: float = 30, max_bytes: int = 1_000_000) -> list[AnyTool]:
    """`NAME_get`, a read, and `NAME_send`, a write, each if a site allows one of its methods.

    `timeout` covers a whole call. `max_bytes` limits a body each way, after decompression.
    """
    check_limits(timeout=timeout, max_bytes=max_bytes)
    if not sites or not all(isinstance(site, Site) for site in sites):
        raise UsageError('List the sites, as in http_tools(Site("https://api.example.com", ["GET", "POST"])).')
    client = _Client({site.origin: site for site in sites}, timeout, max_bytes)
    if len(client.sites) < len(sites):
        raise UsageError(f"A site is listed twice in {[site.origin for site in sites]}. List each once.")
    reads, writes = ([verb for verb in verbs if any(verb in s.methods for s in sites)] for verbs in (READS, WRITES))
    return ([_reader(client, name, reads)] if reads else []) + ([_writer(client, name, writes)] if writes else [])


def _schema(required: list[str], **properties: Json) -> dict[str, Json]:
    return {
        "properties": {"url": {"type": "string"}, **properties},
        "required": required,
        "additionalProperties": False,
    }


def _reader(client: _Client, name: str, methods: list[str]) -> AnyTool:
    only_get = methods == ["GET"]
    return Tool(
        client.get,
        effect="read",
        name=f"{name}_get",
        description=f"Fetch a URL. Allowed: {_listing(client.sites.values(), READS)}.",
        schema=_schema(["url"]) if only_get else _schema(["url", "method"], method={"type": "string", "enum": methods}),
    )


def _writer(client: _Client, name: str, methods: list[str]) -> AnyTool:
    body = {"description": "An object or a list is sent as JSON, and text as it is."}
    return Tool(
        client.send,
        effect="write",
        name=f"{name}_send",
        description=f"Send a request that changes something. Allowed: {_listing(client.sites.values(), WRITES)}.",
        schema=_schema(["method", "url"], method={"type": "string", "enum": methods}, body=body),
    )
