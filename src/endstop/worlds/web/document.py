"""Reads a page and acts in it, across its frames.

page.js is registered as a selector engine, which Playwright runs in an isolated world of each frame. So it can be
handed the element behind a ref of the snapshot, and a page's script cannot reach it.
"""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from importlib.resources import files
from itertools import count
from math import ceil
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from endstop.core.codec import Json
from endstop.core.errors import ToolError
from endstop.worlds.web import outline

if TYPE_CHECKING:
    from playwright.async_api import Frame, Locator, Page, Playwright

MAX_FRAMES = 20
MAX_LOOSE = 50  # controls that the snapshot does not show as such, in each part

_ENGINE = "endstop"
_TOUCH_FRAMES = "for (let at = 0; at < window.length; at++) try { window[at].document } catch {}"
_GONE = "That element has changed or is gone, so nothing was done. Read the page again."


async def register_script(driver: Playwright) -> None:
    source = files(__package__).joinpath("page.js").read_text("utf-8")
    await driver.selectors.register(_ENGINE, source, content_script=True)


class Found(NamedTuple):
    """Where an element is. `document` names the frame's present document, and `posts_to` its form's URL, if any."""

    frame: Frame
    salt: str
    id: str
    document: str
    posts_to: str


class Document:
    """A page and its frames. `wait_seconds` is how many seconds a frame gets to answer."""

    def __init__(self, page: Page, wait_seconds: float) -> None:
        self.page, self._wait_seconds = page, wait_seconds
        self._requests = count()

    async def call(self, where: Frame | Locator, function: str, *args: Json) -> dict[str, Json]:
        """Call a function of page.js. Playwright may repeat a query, so each request has a number, and is done once."""
        request = quote(json.dumps([next(self._requests), function, *args]), safe="")
        seconds = (
            0 if where is self.page.main_frame else self._wait_seconds
        )  # the tool call has a time limit of its own
        reply = await where.locator(f"{_ENGINE}={request}").get_attribute("data-reply", timeout=seconds * 1000)
        result: dict[str, Json] = json.loads(reply or "")
        if "error" in result:
            raise ToolError(result["error"])
        return result

    async def frames(self) -> dict[Frame, str]:
        """The frames that can be seen, each with what tells its elements from those of a frame with the same URL."""
        from playwright.async_api import Error

        shown = [self.page.main_frame]
        for parent in shown:
            for frame in parent.child_frames[: 10 * MAX_FRAMES]:
                with suppress(Error):  # it has gone meanwhile
                    if len(shown) < MAX_FRAMES and frame.url and await (await frame.frame_element()).is_visible():
                        shown.append(frame)
        alike = {frame: [other for other in shown[1:] if other.url == frame.url] for frame in shown[1:]}
        return {shown[0]: ""} | {frame: f"{twins.index(frame)}/{len(twins)}:" for frame, twins in alike.items()}

    async def in_each_frame(self, function: str, *args: Json) -> list[tuple[Frame, str, dict[str, Json]]]:
        """Call a function in each frame. The main frame's answer first. Any other frame that fails is left out."""
        from playwright.async_api import Error

        async def ask(frame: Frame, salt: str) -> tuple[Frame, str, dict[str, Json]] | None:
            with suppress(*(Error, ToolError) if salt else ()):
                return frame, salt, await self.call(frame, function, salt, *args)
            return None

        return list(filter(None, await asyncio.gather(*(ask(*each) for each in (await self.frames()).items()))))

    async def find(self, element: str) -> Found:
        found = [each for each in await self.in_each_frame("find", element) if each[2]]
        if len(found) != 1:
            raise ToolError(_GONE)
        frame, salt, said = found[0]
        return Found(frame, salt, element, said["document"], said["postsTo"])

    async def act(self, found: Found, function: str, *args: Json) -> dict[str, Json]:
        """Act on an element. The element is looked for again, in the same task as the action."""
        result = await self.call(found.frame, function, found.salt, found.document, found.id, *args)
        if result.get("gone"):
            raise ToolError(_GONE)
        return result

    async def read(self, wanted: int) -> dict[str, Json]:
        """The part `wanted`, from 1, or the last if there are fewer."""
        await self._wake_empty_frames()
        snapshot = await self.page.aria_snapshot_json(mode="ai", timeout=self._wait_seconds * 1000)
        frames = [said for _, _, said in await self.in_each_frame("read")]
        controls = {each["element"]: each for frame in frames for each in frame["controls"]}
        loose = [id for id, each in controls.items() if each.pop("isLoose")]
        parts = outline.parts(snapshot, [text for frame in frames for text in frame["preformatted"]])
        total = max(len(parts), ceil(len(loose) / MAX_LOOSE))
        at = min(wanted, total) - 1
        part = parts[at] if at < len(parts) else []
        refs = [ref for _, ref in part if ref and ref != outline.NO_REF]
        ids = {ref: id for ref, id in (await self._ids(refs)).items() if id in controls}
        listed = {*ids.values(), *loose[at * MAX_LOOSE : (at + 1) * MAX_LOOSE]}
        lists_all = total == 1 and len(controls) <= outline.MAX_CONTROLS + MAX_LOOSE
        return {
            "url": frames[0]["url"],
            "title": frames[0]["title"],
            "untrusted_text": outline.render(part, ids),
            "elements": [each for id, each in controls.items() if lists_all or id in listed],
            "truncated": total > 1 or any(frame["isCut"] for frame in frames),
            **({"part": at + 1, "parts": total} if total > 1 else {}),
            **({"scrolls": frames[0]["scrolls"]} if frames[0]["scrolls"] else {}),
        }

    async def _wake_empty_frames(self) -> None:
        """Touch each frame that has not loaded.

        The snapshot waits for every frame. One that has not loaded answers only once its document was touched.
        """
        from playwright.async_api import Error

        for parent in {frame.parent_frame for frame in self.page.frames if not frame.url}:
            if parent and parent.url:
                with suppress(Error):
                    await parent.evaluate(_TOUCH_FRAMES)

    async def _ids(self, refs: list[str]) -> dict[str, str]:
        """The id of the element behind each ref of the latest snapshot.

        Playwright waits for an element that has gone meanwhile, so the wait ends once no more answers come.
        """
        located = {ref: self.page.locator(f"aria-ref={ref}").locator(f"{_ENGINE}=id") for ref in refs}
        asked = {
            ref: asyncio.create_task(it.text_content(timeout=self._wait_seconds * 1000)) for ref, it in located.items()
        }
        waiting = set(asked.values())
        try:
            while waiting:
                await self.call(self.page.main_frame, "ready")  # it queues behind them, however slow the machine is
                done, waiting = await asyncio.wait(waiting, timeout=0.5)
                if not done:
                    break
        finally:
            for task in waiting:
                task.cancel()
        return {ref: task.result() or "" for ref, task in asked.items() if task not in waiting and not task.exception()}
