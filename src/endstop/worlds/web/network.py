"""The only way out. A request is checked against the list, on the very URL object that is then sent.

- No redirect is followed here. It goes back to Chromium, whose next hop comes here as a new request.
- Secrets are added on the way out and taken out of what comes back, so Chromium never holds one.
"""

from __future__ import annotations

import asyncio
import html
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote, quote_plus, unquote

from endstop.core.codec import digest
from endstop.core.errors import ToolError, UsageError
from endstop.tools.ready.http import READS, SECRET, OutcomeUnknown, Site, origin_of, parse_url, read_body, send_once
from endstop.tools.tool import ToolContext

if TYPE_CHECKING:
    from httpx2 import URL, AsyncHTTPTransport, Request

MAX_RESPONSE_BYTES = 10_000_000
FORM = "application/x-www-form-urlencoded"

ReadOnlyPost = str | Callable[[str, str], bool]  # a URL, or a test of a URL and a body

# With the first three, some servers take a GET for a DELETE.
_NOT_SENT = {"x-http-method-override", "x-http-method", "x-method-override", "host", "connection", "upgrade"}
_OVERRIDE = re.compile(r"""(?:^|[?&]|name="|")_method\b""")  # as a field, it does the same
_FRAMING = {"content-length", "content-encoding", "transfer-encoding"}


@dataclass(frozen=True)
class PageRequest:
    """What a page asked to send. Header names are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: str = ""

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()


@dataclass(frozen=True)
class Response:
    """What a site answered. `body` is `None` if it did not arrive whole."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes | None


def _whole(url: URL) -> str:
    return origin_of(url) + url.raw_path.decode("ascii")


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, html.escape, quote_plus, partial(quote, safe=""), _in_json)


class Network:
    def __init__(
        self,
        sites: Collection[Site],
        passwords: Mapping[str, str],
        timeout: float,
        read_only_posts: Collection[ReadOnlyPost] = (),
    ) -> None:
        self.sites, self.passwords, self._timeout = {site.origin: site for site in sites}, passwords, timeout
        if not isinstance(read_only_posts, list | tuple | set | frozenset):
            raise UsageError("`read_only_posts` is a list of URLs, and of functions that take a URL and a body.")
        self._read_only_tests = [each for each in read_only_posts if callable(each)]
        try:
            self.read_only_urls = {
                _whole(self.allowed("GET", str(it))[1]) for it in read_only_posts if not callable(it)
            }
        except ToolError as error:
            raise UsageError(f"Each URL in `read_only_posts` must be on a site that allows GET. {error}") from None

    @cached_property
    def _transport(self) -> AsyncHTTPTransport:
        """A bare transport, which follows no redirect and keeps no cookie.

        A reused connection could put a write in doubt.
        """
        from httpx2 import AsyncHTTPTransport, Limits

        return AsyncHTTPTransport(limits=Limits(max_connections=None, max_keepalive_connections=0))

    def allowed(self, method: str, url: str) -> tuple[Site, URL]:
        target = parse_url(url)
        site = self.sites.get(origin_of(target))
        if site is None or method not in site.methods:
            raise ToolError(f"{method[:20]} on {origin_of(target)[:300]} is not allowed.")
        return site, target

    def stand_ins(self, context: ToolContext) -> dict[str, str]:
        """What is typed in place of each password, by its name. It is of no use outside its run."""
        return {name: f"Pw1-{digest([context.run_key, name])}" for name in self.passwords}

    def refuse_write(self, asked: PageRequest) -> NoReturn:
        self.allowed(asked.method, asked.url)
        raise ToolError(f"{asked.method} {asked.url[:300]} was not sent: only an approved submit can send it.")

    def may_only_read(self, url: str) -> bool:
        """Whether a POST to `url` is declared read-only, or may be once its body is known."""
        return url in self.read_only_urls or bool(self._read_only_tests)

    def only_reads(self, asked: PageRequest) -> bool:
        """Whether the user has declared that this POST changes nothing. A test that raises has not."""
        if asked.method != "POST" or _OVERRIDE.search(unquote(asked.body)) or _OVERRIDE.search(unquote(asked.url)):
            return False
        try:
            url = _whole(self.allowed("GET", asked.url)[1])
        except ToolError:
            return False
        for test in self._read_only_tests:
            with suppress(Exception):  # as on a body that is not the JSON which it expects
                if test(url, asked.body) is True:
                    return True
        return url in self.read_only_urls

    async def read(self, context: ToolContext, asked: PageRequest) -> Response:
        """Send a request that changes nothing, and refuse any other."""
        if asked.method not in READS and not self.only_reads(asked):
            self.refuse_write(asked)
        try:
            return await self.send(context, self.build(context, asked, is_read=True))
        except OutcomeUnknown as error:
            raise ToolError(str(error)) from None

    def build(self, context: ToolContext, asked: PageRequest, *, is_read: bool = False) -> Request:
        """Build a request. This is the only place that does, so none escapes the list."""
        from httpx2 import Headers, Request

        site, target = self.allowed("GET" if is_read and asked.method == "POST" else asked.method, asked.url)
        kept = {name: value for name, value in asked.headers.items() if name not in _NOT_SENT | _FRAMING}
        headers = Headers(kept | {"accept-encoding": "gzip"}, encoding="utf-8")
        headers.update(site.filled_headers(context))
        content = asked.body.encode()  # a read carries a password's stand-in, and never the password
        if not is_read:
            headers["idempotency-key"], content = context.key, self._with_passwords(context, site, asked).encode()
        # Connecting ends before the deadline does, since only then is it certain that nothing was sent.
        limits = {"timeout": {"connect": self._timeout / 2}}
        return Request(asked.method, target, headers=headers, content=content or None, extensions=limits)

    def _with_passwords(self, context: ToolContext, site: Site, asked: PageRequest) -> str:
        body, kind = asked.body, asked.media_type
        spell: Callable[[str], str] = quote_plus if kind == FORM else _in_json if kind.endswith("json") else str
        for name, stand_in in self.stand_ins(context).items():
            if stand_in in body:
                if self.passwords[name] != site.origin:
                    raise ToolError(f"The password {name} is for {self.passwords[name]}, and not {site.origin}.")
                body = body.replace(stand_in, spell(context.secret(name)))
        return body

    async def send(self, context: ToolContext, request: Request) -> Response:
        """Send a request once. Raises `ToolError` only if nothing was sent."""
        deadline = asyncio.get_running_loop().time() + self._timeout
        response = await send_once(
            self._transport, self.sites[origin_of(request.url)], request, deadline, self._timeout
        )
        async with aclosing(response):
            body, whole = await read_body(response, deadline, MAX_RESPONSE_BYTES)
        redact = partial(_redacted, self._spellings(context))
        headers = [
            (name.decode("latin-1"), redact(value).decode(errors="replace")) for name, value in response.headers.raw
        ]
        kept = [(name.lower(), value) for name, value in headers if name.lower() not in _FRAMING]
        return Response(response.status_code, kept, redact(body) if whole else None)

    def _spellings(self, context: ToolContext) -> list[tuple[bytes, bytes]]:
        templates = [template for site in self.sites.values() for template in site.headers.values()]
        found: dict[bytes, bytes] = {}
        for name in {*self.passwords, *SECRET.findall(" ".join(templates))}:
            try:
                secret = context.secret(name)
            except ToolError:  # one that is not set was never sent
                continue
            found |= {spell(secret).encode(): f"[secret {name}]".encode() for spell in _SPELLINGS}
        return sorted(found.items(), key=lambda pair: -len(pair[0]))


def _redacted(spellings: list[tuple[bytes, bytes]], data: bytes) -> bytes:
    for spelling, name in spellings:
        data = data.replace(spelling, name)
    return data
