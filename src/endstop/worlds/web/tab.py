"""One run's tab: its own cookies and storage, one page, and at most one submission that waits for approval."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from endstop.core.codec import Json
from endstop.core.errors import ToolError
from endstop.worlds.web.network import Network, Response
from endstop.worlds.web.saved import Place
from endstop.worlds.web.submission import Submission
from endstop.worlds.web.traffic import Traffic

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, CDPSession, Dialog

MAX_STEPS = 100  # that are taken again when a tab is brought back

_QUIET_ROUNDS, _ROUND_SECONDS = 3, 0.05
_CHANGED = "The element changed while its approval was awaited, so nothing was sent. Read the page again."
_PRESSED = "If pressing has disabled the button, open the page again."


@cache
def _script() -> str:
    return files(__package__).joinpath("page.js").read_text("utf-8")


class Tab:
    """`patience` is how long a page gets to come to rest, or to make the request of a submit."""

    def __init__(
        self,
        browsing: BrowserContext,
        devtools: CDPSession,
        frame: str,
        network: Network,
        place: Place,
        patience: float,
    ) -> None:
        self.place, self.traffic = place, Traffic(devtools, network, frame)
        self._browsing, self._devtools, self._frame, self._patience = browsing, devtools, frame, patience
        self._handle = ""  # of page.js in the page
        self._is_loading = self._has_page = self._is_pressing = self.is_gone = False
        self._pressed: Json = None  # the submit's element, as pressing it left it

    @classmethod
    async def new(cls, browsing: BrowserContext, network: Network, place: Place, patience: float) -> Tab:
        await browsing.add_cookies(place.cookies)
        page = await browsing.new_page()
        devtools = await browsing.new_cdp_session(page)
        frame = (await devtools.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        tab = cls(browsing, devtools, frame, network, place, patience)
        browsing.on("page", lambda popup: popup.close())
        page.on("dialog", tab._on_dialog)
        page.on("filechooser", lambda _: None)  # with a listener, none opens
        page.on("crash", tab._on_gone)
        page.on("close", tab._on_gone)
        devtools.on("Fetch.requestPaused", tab.traffic.on_paused)
        devtools.on("Page.frameNavigated", tab._on_navigated)
        devtools.on("Page.frameRequestedNavigation", lambda event: tab._on_loading(event, True))
        devtools.on("Page.frameStartedLoading", lambda event: tab._on_loading(event, True))
        devtools.on("Page.frameStoppedLoading", lambda event: tab._on_loading(event, False))
        await devtools.send("Page.enable")
        await devtools.send("Fetch.enable", {"patterns": [{"urlPattern": "*"}]})
        return tab

    def _on_gone(self, _: object) -> None:
        self.is_gone = True

    def _on_loading(self, event: dict[str, Any], is_loading: bool) -> None:
        if event["frameId"] == self._frame and event.get("disposition", "currentTab") == "currentTab":
            self._is_loading = is_loading

    def _on_navigated(self, event: dict[str, Any]) -> None:
        if (frame := event["frame"])["id"] == self._frame:
            self._handle, self._has_page = "", True
            self.place.url, self.place.steps = frame["url"] + frame.get("urlFragment", ""), []
            self.place.answer = self.traffic.answer

    async def _on_dialog(self, dialog: Dialog) -> None:
        """To a submit's "Are you sure?" the answer is yes, since a person is about to be asked."""
        from playwright.async_api import Error

        with suppress(Error):
            await (dialog.accept() if self._is_pressing or dialog.type == "beforeunload" else dialog.dismiss())

    async def close(self) -> None:
        from playwright.async_api import Error

        self.traffic.close()
        with suppress(Error):
            await self._browsing.close()

    async def remember_cookies(self) -> None:
        self.place.cookies = list(await self._browsing.cookies())

    async def _install(self) -> str:
        world = await self._devtools.send("Page.createIsolatedWorld", {"frameId": self._frame})
        source = {"expression": _script(), "contextId": world["executionContextId"]}
        return str((await self._devtools.send("Runtime.evaluate", source))["result"]["objectId"])

    async def _in_page(self, function: str, *args: str) -> dict[str, Json]:
        # A failure leaves no handle behind, since that of a page that has gone fails every time.
        handle, self._handle = self._handle or await self._install(), ""
        call = f"function () {{ return JSON.stringify(this.{function}(...{json.dumps(args)})); }}"
        reply = await self._devtools.send("Runtime.callFunctionOn", {"objectId": handle, "functionDeclaration": call})
        if "exceptionDetails" in reply:
            raise ToolError("The page cannot be read.")
        self._handle = handle
        result: dict[str, Json] = json.loads(reply["result"]["value"])
        if "error" in result:
            raise ToolError(result["error"])
        return result

    async def _settle(self) -> None:
        """Wait until nothing has loaded for a few rounds. Each asks the page, so a slow machine waits longer."""
        from playwright.async_api import Error

        clock = asyncio.get_running_loop().time
        quiet, seen, deadline = 0, -1, clock() + self._patience
        while quiet < _QUIET_ROUNDS and clock() < deadline and not self.is_gone:
            await asyncio.sleep(_ROUND_SECONDS)
            is_quiet = not (self._is_loading or self.traffic.is_busy) and seen == self.traffic.count
            seen = self.traffic.count
            try:
                quiet = quiet + 1 if is_quiet and (await self._in_page("ready"))["ready"] else 0
            except Error:  # it navigated meanwhile
                quiet = 0
        self._is_loading = False

    async def _arrive(self) -> None:
        await self._settle()
        if refusal := self.traffic.page_refusal:
            self.traffic.refusals.clear()
            raise ToolError(refusal)

    async def _drop_submission(self) -> None:
        self.place.held = self._pressed = None
        await self.traffic.let_go()

    async def _load(self, url: str) -> None:
        self.traffic.page_refusal = ""
        reply = await self._devtools.send("Page.navigate", {"url": url})
        await self._arrive()
        if reply.get("isDownload"):
            raise ToolError("That is a download, and downloads are off.")
        if error := reply.get("errorText"):
            raise ToolError(f"The page did not load ({error}).")

    async def _bring_back(self) -> None:
        """In a new process, load the saved page and take its steps again. None of them can send a write."""
        if self._has_page:
            if self._is_loading or self.traffic.is_busy:
                await self._settle()
            return
        if not self.place.url.startswith(("http://", "https://")):
            raise ToolError("No page is open. Open one first.")
        steps = self.place.steps
        if self.place.answer:
            self.traffic.answer_next(self.place.url, self.place.answer)
        await self._load(self.place.url)
        with suppress(ToolError):  # the page is no longer what it was, which the checksums will show
            for step in steps:
                await self._step(*step)

    async def _step(self, *step: str) -> None:
        steps = self.place.steps
        self.traffic.page_refusal = ""
        await self._in_page(*step)
        if len(steps) < MAX_STEPS:
            steps.append(list(step))  # a new page has a new list
        await self._arrive()

    async def open(self, url: str) -> dict[str, Json]:
        await self._drop_submission()
        await self._load(url)
        return await self.read()

    async def act(self, *step: str) -> dict[str, Json]:
        await self._bring_back()
        await self._drop_submission()
        await self._step(*step)
        return await self.read()

    async def read(self) -> dict[str, Json]:
        await self._bring_back()
        page = await self._in_page("read")
        refusals, self.traffic.refusals = self.traffic.refusals, []
        return {**page, "status": self.traffic.status, "blocked": refusals}

    async def prepare(self, key: str, element: str, url: str) -> Submission:
        """Press the element, and catch the request that it makes. Asked again, check that it has not changed."""
        await self._bring_back()
        if (held := self.place.held) and held.key == key:
            # Pressing may itself have changed it, as to "Sending...".
            if self._pressed is None or self._pressed != await self._in_page("pressed"):
                try:
                    await self._in_page("has", element)
                except ToolError:
                    await self._drop_submission()
                    raise ToolError(_CHANGED) from None
            return held
        await self._drop_submission()
        self.traffic.page_refusal, self._is_pressing = "", True
        caught = self.traffic.catch(url)
        try:
            said = await self._in_page("press", element)
            await self._settle()
            if not self.traffic.page_refusal:
                await asyncio.wait([caught], timeout=self._patience)
            if not caught.done():
                refusals, self.traffic.refusals = self.traffic.refusals, []
                raise ToolError(" ".join([f"The page made no request to change {url}.", *refusals, _PRESSED]))
        finally:
            self._is_pressing = False
            caught.cancel()
        self.place.held, self._pressed = Submission(key, caught.result(), said), await self._in_page("pressed")
        return self.place.held

    async def show_answer(self, url: str, response: Response) -> dict[str, Json]:
        self._pressed, self.place.steps = None, []
        await self.traffic.deliver(url, response)
        await self._settle()
        return await self.read()
