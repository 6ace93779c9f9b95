"""A console on loopback, and people with a real browser.

ENDSTOP_TEST_BROWSER=firefox and ENDSTOP_TEST_JOURNAL=postgres run the same tests on those. Playwright 1.61 drives
Debian's Firefox 153, and 1.66 sends it a command that it lacks.
"""

import os
import shutil
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
import uvicorn

from endstop.console import Tokens, create_app
from tests import servers
from tests.console.desk import Desk
from tests.console.server import until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

PATIENCE = float(os.environ.get("ENDSTOP_TEST_PATIENCE", "60")) * 1000  # milliseconds
PEOPLE = {"kim": ["operator", "user", "manager"], "fay": ["finance"], "rae": []}

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
_NO_TELEMETRY = {"toolkit.telemetry.enabled": False, "datareporting.policy.dataSubmissionEnabled": False}


@contextmanager
def launched():
    is_firefox = os.environ.get("ENDSTOP_TEST_BROWSER") == "firefox"
    if not (program := shutil.which("firefox-esr" if is_firefox else "chromium")):
        pytest.skip("the browser is not installed")
    expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        if is_firefox:
            yield driver.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=_NO_TELEMETRY
            )
        else:
            yield driver.chromium.launch(executable_path=program, args=_QUIET)


@contextmanager
def new_journal():
    if os.environ.get("ENDSTOP_TEST_JOURNAL") != "postgres":
        yield "runs.db"
        return
    with servers.postgres() as database:
        yield database.new_database()


def aside(function, *args, **kwargs):
    """Call something that runs an event loop, which Playwright's own keeps from this thread."""
    results = []
    (thread := threading.Thread(target=lambda: results.append(function(*args, **kwargs)))).start()
    thread.join()
    return results[0]


@dataclass
class Office:
    """A script's error, a dialog or a breach of the CSP is added to `faults`."""

    browser: object
    url: str
    desk: Desk
    agent: object
    faults: list = field(default_factory=list)
    contexts: list = field(default_factory=list)

    def run(self, task, run_id, agent=None, **options):
        return aside((agent or self.agent).run_sync, task, run_id=run_id, **options)

    def page(self, who="kim", path="/", **options):
        self.contexts.append(context := self.browser.new_context(base_url=self.url, **options))
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda fault: self.faults.append(fault))
        page.on("dialog", lambda fault: self.faults.append(fault))
        page.on("console", lambda said: "Content Security Policy" in said.text and self.faults.append(said.text))
        page.goto(path)
        page.get_by_label("Your token").fill(Tokens(self.desk.journal).add(who, PEOPLE[who]))
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page


@contextmanager
def office_of(browser):
    with new_journal() as journal, socket.create_server(("127.0.0.1", 0)) as listener:
        desk, url = Desk(journal), f"http://127.0.0.1:{listener.getsockname()[1]}"
        office = Office(browser, url, desk, desk.agent())
        server = uvicorn.Server(uvicorn.Config(create_app([office.agent], url=url), log_level="warning", ws="none"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            until(lambda: server.started)
            yield office
        finally:
            for context in office.contexts:
                context.close()
            server.should_exit = True
            thread.join()
    assert not office.faults
