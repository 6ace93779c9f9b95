"""The console in a real Chromium, against `endstop serve`."""

import shutil

import pytest

from endstop import Budget, Runs
from endstop.console.tokens import Tokens
from endstop.journal.index import Summary
from tests.console import shop
from tests.console.serving import server, until
from tests.journal.test_conformance import add_runs

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")]


@pytest.fixture
def page():
    """Signed in with the token that a first start prints. A script's error or a breach of the CSP fails the test."""
    faults = []
    expect.set_options(timeout=60_000)
    with server() as (url, printed, _), playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(base_url=url)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.goto("/runs")
        page.get_by_label("Your token").fill(printed["Token"])
        page.get_by_role("button", name="Sign in").click()
        yield page
    assert not faults


def test_a_run_is_started_waits_is_approved_and_finishes(page):
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Task").fill("<script>alert(1)</script> Refund $320")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#status")).to_have_text("awaiting approval")
    expect(page.locator(".ask")).to_contain_text("args.amount > 200")
    assert not shop.paid()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#status")).to_have_text("done")
    expect(page.locator("#timeline")).to_contain_text("The refund is on its way.")
    expect(page.locator(".ask")).to_have_count(0)
    assert (shop.paid(), "not yet taken up" in page.content()) == (["320"], False)

    page.get_by_role("link", name="Inbox").click()
    shop.support().run_sync("Refund $300")  # in another process than the server's
    page.get_by_text("Change the arguments").click()
    page.get_by_label("Arguments, as JSON").fill('{"amount": 250')
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".ask")).to_contain_text("That is not JSON")
    page.get_by_label("Arguments, as JSON").fill('{"amount": 250}')
    page.get_by_label("Reason for rejecting").press("Enter")
    shop.support().run_sync("Ask")
    expect(page.locator(".ask")).to_have_count(2)
    assert shop.paid() == ["320"]
    page.get_by_role("button", name="Approve").click()
    until(lambda: shop.paid() == ["320", "250"])
    expect(page.locator("#count")).to_have_text("1")
    expect(page.locator(".ask").first).to_contain_text("You approved it.")

    shop.support(budget=Budget(steps=1)).run_sync("Refund $10", run_id="spent")
    page.goto("/runs/spent")
    page.get_by_label("A new limit on steps").fill("9")
    page.get_by_role("button", name="Resume run").click()
    page.get_by_label("The user's next message").fill("Ask me")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#status")).to_have_text("awaiting answer")

    titles = ["odd even", *["odd", "even"] * 1100]
    lines = [Summary(f"old{n}", "support", "done", n, n, title) for n, title in enumerate(titles)]
    add_runs(Runs("runs.db").store, lines)
    page.goto("/runs?q=odd+even", wait_until="commit")  # the search goes on by itself, past two empty pages
    expect(page.locator("#runs")).to_contain_text("old0")

    Tokens("runs.db").revoke(Tokens("runs.db").callers()[0].name)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_every_page_fits_a_wide_and_a_narrow_screen(page):
    for run_id, task in [("r", "Compare, and refund $450 " + "long" * 200), ("d", "Refund $13"), ("q" * 200, "Ask")]:
        shop.support().run_sync(task, run_id=run_id)
    page.goto("/policies")
    expect(page.get_by_text("Counterexample")).to_be_visible()
    expect(page.locator(".graph")).to_contain_text("stage = refunded")
    tabs = [f"/runs/r?tab={tab}" for tab in ("timeline", "graphs", "diagnosis")]
    for path in ("/", "/runs", "/start", *tabs, f"/runs/{'q' * 200}", "/overview", "/policies", "/absent"):
        page.goto(path)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)
    page.goto("/runs/r?tab=graphs")
    root = page.locator(".graph g").first.bounding_box()
    assert 0 <= root["x"] <= 360 - root["width"]
