"""Loopback servers for the browser's tests, and an agent that uses them."""

import socket
import threading
from contextlib import suppress

import pytest

from endstop import Agent, Approve
from endstop.testing import ScriptedModel
from endstop.worlds.web.chromium import find_chromium
from examples.shop.shop import Host
from tests.support import policy

NEEDS_CHROMIUM = pytest.mark.skipif(not find_chromium(), reason="Chromium is not installed")
IN_CHROMIUM = [pytest.mark.heavy, NEEDS_CHROMIUM]
ASKING = policy("""
    others: allow
    tools:
      browser_submit:
        approve: {owner: True}
    """)
TOKEN, PASSWORD = "tok-4f9a1c", 'p&ss "w<rd+1'
FORM = '<form method="post" action="/order"><input name="n" aria-label="n" value="1"><button>Buy</button></form>'


class Pages(Host):
    """`pages` maps a path to HTML, to (status, headers, text), or to a function of the headers and body."""

    def reset(self):
        self.pages, self.writes, self.heard = {}, [], []
        self.requests.clear()
        return self

    def answer(self, method, path, headers, body):
        self.heard.append(f"{path}\n{headers}{body}")
        if method != "GET":
            self.writes.append((method, path, body))
        page = self.pages.get(path, "Done.")
        page = page(headers, body) if callable(page) else page
        return (200, {}, page) if isinstance(page, str) else page


class Forbidden:
    """Records every connection and datagram, whatever its protocol."""

    def __enter__(self):
        self.got, self._stop = [], threading.Event()
        self._tcp, self._udp = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind(("127.0.0.1", 0))
        self.port, self.udp_port = self._tcp.getsockname()[1], self._udp.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._threads = [threading.Thread(target=self._listen, args=(each,)) for each in (self._tcp, self._udp)]
        for thread in self._threads:
            thread.start()
        return self

    def _listen(self, server):
        server.settimeout(0.05)
        with server:
            while not self._stop.is_set():
                with suppress(OSError):
                    if server is self._udp:
                        server.recv(2000)
                        self.got.append("udp")
                        continue
                    with server.accept()[0] as connection:
                        self.got.append("tcp")
                        connection.settimeout(0.2)
                        self.got.append(connection.recv(200).partition(b" HTTP")[0].decode("latin-1"))

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()


def agent_for(browser, pattern, **options):
    defaults = {"policy": ASKING, "secrets": {"token": TOKEN, "pw": PASSWORD}, "journal": "runs.db"}
    return Agent(ScriptedModel(), tools=browser.tools, pattern=pattern, **defaults | options)


def browse(browser, script, **options):
    """What `script(run)` returns, with every submit approved."""
    kept = []

    async def pattern(run, task):
        kept.append(await script(run))
        return "done"

    outcome = agent_for(browser, pattern, **{"on_pending": lambda _: Approve("owner")} | options).run_sync("Go.")
    assert outcome.why == "done", outcome.detail
    return kept[-1]


def pin(page, label):
    assert page.ok, page.text
    return next(each["element"] for each in page.value["elements"] if each["label"] == label)


def buying(site, label="Buy"):
    async def pattern(run, task=""):
        page = await run.call("browser_open", url=site.url)
        result = await run.call("browser_submit", element=pin(page, label), url=f"{site.url}/order")
        return result.text

    return pattern
