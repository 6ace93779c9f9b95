"""A Chromium with no network of its own, on a thread of its own.

It resolves no name or address, and its only proxy is a name. So whatever a tab does not answer for it (a popup, a
socket, a prefetch, its own background traffic) has nowhere to go, including the kinds that have yet to be invented.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import shutil
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from endstop.core.errors import ToolError
from endstop.worlds.web.document import register_script

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Playwright

T = TypeVar("T")

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_OFFLINE = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--proxy-server=http://offline.invalid",
    "--proxy-bypass-list=<-loopback>",  # loopback would otherwise go round the proxy
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the same, as the headless shell spells it
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--no-pings",
    "--disable-site-isolation-trials",  # or a frame from another site makes its requests where the tab cannot answer
)
# The rest of the environment may hold API keys.
_INHERITED = ("PATH", "HOME", "TMPDIR", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")
_START_SECONDS = 120


def find_chromium(given: str | os.PathLike[str] | None = None) -> str | None:
    chosen = given or os.environ.get("ENDSTOP_CHROMIUM")
    return next(filter(None, map(shutil.which, [os.fspath(chosen)] if chosen else _PROGRAMS)), None)


class Chromium:
    """The browser's process.

    Playwright is tied to one event loop, and each `run_sync` has a new one. So it gets a loop that stays.
    """

    def __init__(self, program: str | os.PathLike[str] | None, sandbox: bool | None) -> None:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        self._program, self._sandbox = program, not is_root if sandbox is None else sandbox
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self._driver: Playwright | None = None
        self._process: Browser | None = None

    async def on_its_thread(self, work: Coroutine[Any, Any, T]) -> T:
        with self._loop_lock:
            if self._loop is None:
                self._loop, self._starting = asyncio.new_event_loop(), asyncio.Lock()
                self._thread = threading.Thread(target=self._loop.run_forever, name="endstop-browser", daemon=True)
                self._thread.start()
                atexit.register(self.close)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        return await asyncio.wrap_future(future)

    async def new_context(self) -> BrowserContext:
        """A new browser context, whose cookies, storage and cache nothing else shares."""
        async with self._starting:
            if not (self._process and self._process.is_connected()):
                self._process = await self._launch()
        return await self._process.new_context(accept_downloads=False, service_workers="block", permissions=[])

    async def _launch(self) -> Browser:
        from playwright.async_api import Error, async_playwright

        if not (program := find_chromium(self._program)):
            sought = self._program or os.environ.get("ENDSTOP_CHROMIUM") or f"{', '.join(_PROGRAMS)} on PATH"
            raise ToolError(
                f"Chromium was not found; looked for {sought}. Install it, or give its path as "
                "Browser(chromium=...) or ENDSTOP_CHROMIUM."
            )
        if not self._driver:
            self._driver = await async_playwright().start()
            await register_script(self._driver)
        try:
            return await self._driver.chromium.launch(
                executable_path=program,
                args=_OFFLINE,
                chromium_sandbox=self._sandbox,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                timeout=_START_SECONDS * 1000,
            )
        except Error as error:
            advice = " Its sandbox cannot run as root, or in some containers. There, give Browser(sandbox=False)."
            raise ToolError(f"{program} did not start: {first_line(error)}.{advice * self._sandbox}") from None

    def close(self) -> None:
        with self._loop_lock:
            if (loop := self._loop) is None:
                return
            atexit.unregister(self.close)
            with suppress(Exception):  # Ctrl-C may have ended the driver already
                asyncio.run_coroutine_threadsafe(self._stop(), loop).result(_START_SECONDS)
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()
            self._loop = self._driver = self._process = None

    async def _stop(self) -> None:
        try:
            if self._process:
                await self._process.close()
        finally:
            if self._driver:
                await self._driver.stop()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:300].rstrip(".")
