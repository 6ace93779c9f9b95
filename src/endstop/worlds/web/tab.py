"""One run's tab: its own cookies and storage, one page, and at most one submission that waits for approval."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from endstop.core.codec import Json
from endstop.core.errors import ToolError
from endstop.worlds.web.document import Document, Found
from endstop.worlds.web.interception import Traffic
from endstop.worlds.web.network import Network, PageRequest, Response
from endstop.worlds.web.saved_tabs import SavedTab
from endstop.worlds.web.submission import Submission

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, CDPSession, Dialog, Frame

MAX_STEPS = 100  # that are taken again when a tab is brought back

_QUIET_ROUNDS, _ROUND_SECONDS = 3, 0.05
_TYPING_ROUNDS = 10  # a page often waits for a pause in the typing before it searches
_MOST_REDRAWS = 15  # that are waited for, since a page with a ticker never stops
_CHANGED = "The element changed while its approval was awaited, so nothing was sent. Read the page again."
_PRESSED = "If pressing has disabled the button, open the page again."


class Tab:
    """One run's tab. `wait_seconds` is how long a page gets to come to rest, or to make the request of a submit."""

    def __init__(
        self,
        document: Document,
        devtools: CDPSession,
        frame: str,
        network: Network,
        place: SavedTab,
        wait_seconds: float,
    ) -> None:
        self.place, self.traffic = place, Traffic(devtools, network, frame)
        self._document, self._page, self._network = document, document.page, network
        self._devtools, self._frame, self._wait_seconds = devtools, frame, wait_seconds
        self._is_loading = self._has_page = self._is_pressing = self.is_gone = False
        self._part = 1  # of the page, which was last shown
        self._pressed: tuple[Frame, Json] | None = None  # the submit's element, as pressing it left it

    @classmethod
    async def new(cls, browsing: BrowserContext, network: Network, place: SavedTab, wait_seconds: float) -> Tab:
        await browsing.add_cookies(place.cookies)
        page = await browsing.new_page()
        devtools = await browsing.new_cdp_session(page)
        frame = (await devtools.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        tab = cls(Document(page, wait_seconds), devtools, frame, network, place, wait_seconds)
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
            self._part, self._has_page = 1, True
            self.place.url, self.place.steps = frame["url"] + frame.get("urlFragment", ""), []
            self.place.answer = self.traffic.answer

    async def _on_dialog(self, dialog: Dialog) -> None:
        """Answer a dialog. To a submit's "Are you sure?" the answer is yes, since a person is about to be asked."""
        from playwright.async_api import Error

        with suppress(Error):
            await (dialog.accept() if self._is_pressing or dialog.type == "beforeunload" else dialog.dismiss())

    async def close(self) -> None:
        from playwright.async_api import Error

        self.traffic.close()
        with suppress(Error):
            await self._page.context.close()

    async def remember_cookies(self) -> None:
        self.place.cookies = list(await self._page.context.cookies())

    async def _settle(self, rounds: int = _QUIET_ROUNDS) -> None:
        """Wait for rounds in which nothing loads or changes. Each asks the page, so a slow machine waits longer."""
        from playwright.async_api import Error

        clock = asyncio.get_running_loop().time
        quiet, seen, drawn, redrawn, deadline = 0, -1, None, 0, clock() + self._wait_seconds
        while quiet < rounds and clock() < deadline and not self.is_gone:
            await asyncio.sleep(_ROUND_SECONDS)
            is_quiet = not (self._is_loading or self.traffic.is_busy) and seen == self.traffic.count
            seen = self.traffic.count
            try:
                state = await self._document.call(self._page.main_frame, "ready") if is_quiet else {"ready": False}
            except Error:  # it navigated meanwhile
                state = {"ready": False}
            quiet = quiet + 1 if state["ready"] else 0
            if state["ready"] and state["changes"] != drawn and redrawn < _MOST_REDRAWS:
                quiet, drawn, redrawn = 1, state["changes"], redrawn + 1
        self._is_loading = False

    async def _await_page(self, rounds: int = _QUIET_ROUNDS) -> None:
        """Settle, and raise if the tab's own navigation was refused."""
        await self._settle(rounds)
        if refusal := self.traffic.page_refusal:
            self.traffic.refusals.clear()
            raise ToolError(refusal)

    async def _drop_submission(self) -> None:
        self.place.held = self._pressed = None
        await self.traffic.abort_caught()

    async def _load(self, url: str) -> None:
        self.traffic.page_refusal = ""
        reply = await self._devtools.send("Page.navigate", {"url": url})
        await self._await_page()
        if reply.get("isDownload"):
            raise ToolError("That is a download, and downloads are off.")
        if error := reply.get("errorText"):
            raise ToolError(f"The page did not load ({error}).")

    async def _restore(self) -> None:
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

    async def _step(self, action: str, element: str, *args: str) -> None:
        steps = self.place.steps
        self.traffic.page_refusal = ""
        has_typed = await self._perform(action, element, *args)
        if len(steps) < MAX_STEPS:
            steps.append([action, element, *args])  # a new page has a new list
        await self._await_page(_TYPING_ROUNDS if has_typed else _QUIET_ROUNDS)

    async def _perform(self, action: str, element: str, *args: str) -> bool:
        """Do a `click`, `fill`, `scroll` or `key`, of which the last two need no element.

        Gives whether text was typed.
        """
        document = self._document
        found = await document.find(element) if element or action in ("click", "fill") else None
        if action == "key":
            if found:
                await document.act(found, "focus")
            is_text = len(args[0]) == 1
            if is_text and any(said["is"] for _, _, said in await document.in_each_frame("inPassword")):
                raise ToolError("A password field takes only [secret NAME].")
            await self._page.keyboard.press(args[0])
            return is_text
        if not found:
            await document.call(self._page.main_frame, "scrollPage", *args)
            return False
        if action == "click" and found.posts_to and not await self._only_reads(found):
            raise ToolError("That button changes something. Use submit.")
        return bool((await document.act(found, action, *args)).get("typed"))

    async def _only_reads(self, button: Found) -> bool:
        """Whether the form, as it stands, is a read-only POST. What it then sends is checked again."""
        if not self._network.may_only_read(button.posts_to):
            return False
        body = (await self._document.act(button, "formBody"))["body"]
        return self._network.only_reads(PageRequest("POST", button.posts_to, {}, body))

    async def open(self, url: str) -> dict[str, Json]:
        await self._drop_submission()
        steps = self.place.steps
        await self._load(url)
        if self.place.steps is steps:  # only the fragment differs, so the page has stayed
            self.place.url, self.place.steps = url, []
        return await self.read(1)

    async def act(self, *steps: tuple[str, ...], part: int | None = None) -> dict[str, Json]:
        await self._restore()
        await self._drop_submission()
        for step in steps:
            await self._step(*step)
        return await self.read(part)

    async def read(self, part: int | None = None) -> dict[str, Json]:
        """Give a part of the page as text. Without `part`, it is the one that was last shown of this page."""
        await self._restore()
        page = await self._document.read(part or self._part)
        self._part = page.get("part", 1)
        for each in page["elements"]:
            if each.get("submits_to") in self._network.read_only_urls:  # so it is clicked, as a link is
                each["url"] = each.pop("submits_to")
        refusals, self.traffic.refusals = self.traffic.refusals, []
        return {**page, "status": self.traffic.status, "blocked": refusals}

    async def screenshot(self) -> bytes:
        """What is in the window, as a JPEG."""
        return await self._page.screenshot(type="jpeg", quality=70, caret="initial", timeout=self._wait_seconds * 1000)

    async def _pressed_now(self, frame: Frame) -> tuple[Frame, Json] | None:
        return None if frame.is_detached() else (frame, await self._document.call(frame, "pressed"))

    async def prepare(self, key: str, element: str, url: str) -> Submission:
        """Press the element, and catch the request that it makes. Asked again, check that it has not changed."""
        await self._restore()
        if (held := self.place.held) and held.key == key:
            # Pressing may itself have changed it, as to "Sending...".
            if self._pressed is None or self._pressed != await self._pressed_now(self._pressed[0]):
                try:
                    await self._document.find(element)
                except ToolError:
                    await self._drop_submission()
                    raise ToolError(_CHANGED) from None
            return held
        await self._drop_submission()
        found = await self._document.find(element)
        self.traffic.page_refusal, self._is_pressing = "", True
        caught = self.traffic.catch(url)
        try:
            pressed = await self._document.act(found, "press")
            if pressed["needsEnter"]:
                await self._page.keyboard.press("Enter")
            await self._settle()
            if not self.traffic.page_refusal:
                await asyncio.wait([caught], timeout=self._wait_seconds)
            if not caught.done():
                refusals, self.traffic.refusals = self.traffic.refusals, []
                raise ToolError(" ".join([f"The page made no request to change {url}.", *refusals, _PRESSED]))
        finally:
            self._is_pressing = False
            caught.cancel()
        self.place.held = Submission(key, caught.result(), pressed["said"])
        self._pressed = await self._pressed_now(found.frame)
        return self.place.held

    async def show_answer(self, url: str, response: Response) -> dict[str, Json]:
        self._pressed, self.place.steps = None, []
        await self.traffic.deliver(url, response)
        await self._settle()
        return await self.read()
