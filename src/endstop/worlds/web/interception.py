"""Answers each request of one tab, which Chromium pauses: with a read from the network, or with a refusal.

This speaks the DevTools protocol itself, because Playwright's routes let the later hops of a redirect pass unseen.
No write is ever sent from here. The one that a submit is waiting for is caught and handed over.
"""

from __future__ import annotations

import asyncio
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from endstop.core.errors import ToolError
from endstop.tools.ready.http import READS
from endstop.tools.tool import ToolContext
from endstop.worlds.web.network import MAX_RESPONSE_BYTES, Network, PageRequest, Response
from endstop.worlds.web.submission import body_of

if TYPE_CHECKING:
    from playwright.async_api import CDPSession

MAX_REQUESTS = 500  # for each tool call
MAX_AT_ONCE = 8
MAX_REFUSALS_SHOWN = 10


class Traffic:
    def __init__(self, devtools: CDPSession, network: Network, frame: str) -> None:
        self._devtools, self._network, self._frame = devtools, network, frame
        self._context: ToolContext | None = None
        self._in_call, self._slots = asyncio.Event(), asyncio.Semaphore(MAX_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._wanted: tuple[str, asyncio.Future[PageRequest]] | None = None
        self._script_waits = ""  # the paused request of a script whose write was caught
        self._next_page: tuple[str, Response] | None = None
        self.answer: Response | None = None  # the page, if it is the answer to a POST
        self.count = self.status = 0
        self.refusals: list[str] = []
        self.page_refusal = ""  # why the tab's own navigation did not go through

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def begin(self, context: ToolContext) -> None:
        self._context, self.count, self.page_refusal = context, 0, ""
        self._in_call.set()

    def end(self) -> None:
        """End a call's traffic. Between calls a page's reads wait, so a run that has stopped makes no request."""
        self._context = self._wanted = self._next_page = None
        self._in_call.clear()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def catch(self, url: str) -> asyncio.Future[PageRequest]:
        """Catch the next write to `url`."""
        self._wanted = url, asyncio.get_running_loop().create_future()
        return self._wanted[1]

    async def abort_caught(self) -> None:
        if paused := self._script_waits:
            self._script_waits = ""
            await self._fail(paused)

    async def deliver(self, url: str, response: Response) -> None:
        """Give the page the answer to its write: to the script that waits for it, or else as the next page."""
        from playwright.async_api import Error

        if paused := self._script_waits:
            self._script_waits = ""
            with suppress(Error):  # it has given up waiting
                await self._fulfil(paused, response)
                return
        self.answer_next(url, response)
        await self._devtools.send("Page.navigate", {"url": url})

    def answer_next(self, url: str, response: Response) -> None:
        """Have the tab's next load of `url` get this response, and not reach the site."""
        self._next_page = url.partition("#")[0], response

    def on_paused(self, event: dict[str, Any]) -> None:
        self.count += 1
        self._tasks.add(task := asyncio.create_task(self._answer(event, self.count > MAX_REQUESTS)))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, event: dict[str, Any], is_excess: bool) -> None:
        paused, given = event["requestId"], event["request"]
        is_page = event["resourceType"] == "Document" and event["frameId"] == self._frame
        headers = {name.lower(): value for name, value in given["headers"].items()}
        asked = PageRequest(given["method"], given["url"], headers)
        try:
            if is_excess:
                raise ToolError(f"The page made more than {MAX_REQUESTS} requests.")
            if "text/event-stream" in headers.get("accept", ""):
                raise ToolError("Event streams are off.")
            if not await self._is_caught(event, asked):
                if asked.method == "POST" and self._network.may_only_read(asked.url):
                    asked = replace(asked, body=body_of(given))
                response = await self._response(asked, is_page)
                await self._fulfil(paused, response)
                self.status = response.status if is_page else self.status
        except Exception as error:
            reason = str(error) if isinstance(error, ToolError) else f"A request failed ({type(error).__name__})."
            self.page_refusal = reason if is_page else self.page_refusal
            if reason not in self.refusals and len(self.refusals) < MAX_REFUSALS_SHOWN:
                self.refusals.append(reason)
            await self._fail(paused)

    async def _is_caught(self, event: dict[str, Any], asked: PageRequest) -> bool:
        if asked.method in READS or not self._wanted or event["resourceType"] not in ("Document", "XHR", "Fetch"):
            return False
        url, caught = self._wanted
        if asked.url != url or caught.done():
            return False
        try:
            caught.set_result(replace(asked, body=body_of(event["request"])))
        except ToolError as error:
            caught.set_exception(error)
        if event["resourceType"] == "Document":  # a page cannot be read while its navigation is paused
            await self._fail(event["requestId"])
        else:
            self._script_waits = event["requestId"]
        return True

    async def _response(self, asked: PageRequest, is_page: bool) -> Response:
        if is_page and self._next_page and self._next_page[0] == asked.url:
            (_, response), self._next_page = self._next_page, None
            self.answer = _without_cookies(response)
            return response
        if asked.method == "OPTIONS" and "access-control-request-method" in asked.headers:
            return _preflight(asked)
        if asked.method not in READS and not self._network.only_reads(asked):
            self._network.refuse_write(asked)  # at once, and not when the next call begins
        async with self._slots:
            while (context := self._context) is None:
                await self._in_call.wait()
            response = await self._network.read(context, asked)
        if is_page:
            self.answer = None if asked.method in READS else _without_cookies(response)
        return response

    async def _fulfil(self, paused: str, response: Response) -> None:
        if response.body is None:
            raise ToolError(f"A response was cut short, too slow, or larger than {MAX_RESPONSE_BYTES} bytes.")
        answer = {
            "requestId": paused,
            "responseCode": response.status,
            "responsePhrase": "-",  # Chromium refuses a status that it has no phrase for
            "responseHeaders": [{"name": name, "value": value} for name, value in response.headers],
            "body": b64encode(response.body).decode(),
        }
        await self._devtools.send("Fetch.fulfillRequest", answer)

    async def _fail(self, paused: str) -> None:
        from playwright.async_api import Error

        with suppress(Error):  # the page may have dropped the request
            # Any other reason would put an error page in place of the page.
            await self._devtools.send("Fetch.failRequest", {"requestId": paused, "errorReason": "Aborted"})


def _without_cookies(response: Response) -> Response:
    """A response less its cookies. A page that is shown again must not put older cookies back."""
    return replace(response, headers=[pair for pair in response.headers if pair[0] != "set-cookie"])


def _preflight(asked: PageRequest) -> Response:
    """A yes to a CORS preflight, which reaches no site. The request that follows is judged as any other."""
    allowed = {
        "origin": asked.headers.get("origin", "null"),
        "methods": asked.headers["access-control-request-method"],
        "headers": asked.headers.get("access-control-request-headers", ""),
        "credentials": "true",
    }
    return Response(204, [(f"access-control-allow-{name}", value) for name, value in allowed.items()], b"")
