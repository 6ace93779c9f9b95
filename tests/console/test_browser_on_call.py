"""The person on call, in a real browser."""

import asyncio
import dataclasses
import re
import threading
from pathlib import Path

import pytest

from endstop import Agent, Approve, Budget, Reject
from endstop.console.tokens import Tokens
from endstop.core.model import Price
from endstop.journal.index import Summary
from endstop.teams import END, USER, Edge, Role, Team
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.cli.runner import cli
from tests.console import desk, shop
from tests.console.browser import aside, expect
from tests.console.server import until
from tests.journal.test_conformance import add_runs
from tests.risk.sample_runs import LOGIN, SHOP, record, refund, written

pytestmark = pytest.mark.heavy


def test_an_order_leads_to_its_call_and_the_rules_of_that_time(office):
    earlier = office.desk.agent(desk.RULES.replace("<= 2000", "<= 1800"))
    office.run("Hello", "r", earlier)
    waiting = aside(earlier.send_sync, "r", "Please refund 4711 $300 and 4712 $400").pending
    for pending, decision in zip(waiting, [Approve("lee"), Reject("max", "No.")], strict=True):
        earlier.runs.decide("r", pending.id, decision)
    expect((page := office.page("rae", "/runs/r")).locator("#status")).to_have_text("done")
    paid, refused = (page.locator("#timeline > li.call", has_text=order) for order in ("4711", "4712"))
    expect(paid).to_contain_text("approved by lee")
    expect(paid).to_contain_text("R-4711")
    expect(refused).to_contain_text("rejected by max")
    expect(refused).not_to_contain_text("R-47")

    aside(earlier.send_sync, "r", "And 4713 $1900")
    page.goto("/search")
    page.get_by_label("Argument").fill("order=4713")
    page.get_by_label("Tool", exact=True).fill("refund")
    page.get_by_label("Rule or role").fill("cap")
    page.get_by_label("From, UTC").fill("2020-01-01T00:00")
    page.get_by_role("button", name="Search").click()
    page.locator("tbody a").click()
    expect(page.locator("#rules")).to_contain_text("args.amount <= 1800")
    expect(page.locator("#rules")).to_contain_text("args.amount = 1900")
    expect(page.locator("aside")).to_contain_text("changed since")
    page.get_by_role("link", name="Show in the timeline").click()
    expect(page.locator("li.target")).to_contain_text("4713")
    page.goto("/runs?q=4711")
    page.get_by_role("link", name='refund {"order":"4711"').click()
    expect(page.locator("aside")).to_contain_text("approved by lee")


def test_the_overview_ranks_rules_and_leads_to_their_calls(office):
    office.run("Refund 1 $2100, 2 $2200 and 3 $10", "r")
    office.run("Refund 3 $10", "shadowed", office.desk.agent(mode="shadow"))
    aside(office.agent.fork_sync, "r", new_id="fork")
    page = office.page(path="/overview")
    expect(page.locator("#rules tbody tr")).to_have_text(["cap 2 denied –", "once – 1 in shadow"])
    expect(page.locator(".tiles a", has_text="Denials")).to_contain_text("2")
    page.locator("#rules a").first.click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.goto("/overview")
    page.locator(".tiles a", has_text="Runs").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_a_space_after_a_typed_name_does_not_make_a_halt_miss(office):
    page = office.page(path="/controls")
    page.locator("#halt").get_by_label("Tool").fill("refund ")  # as a phone's keyboard leaves it
    page.locator("#halt").get_by_label("Reason").fill("Refunds go out twice")
    page.get_by_role("button", name="Halt writes").click()
    expect(page.locator("#halts")).to_contain_text("kim halted refund")
    assert office.run("Refund 2 $20", "r").why == "writes_halted"


def test_writes_are_halted_under_a_banner_and_totals_are_corrected(office):
    office.run("Refund 1 $200", "before")
    kim, rae = office.page(path="/controls"), office.page("rae", "/overview")
    expect(kim.locator("#limits")).to_contain_text("200 of 5000")
    expect(kim.locator("#variables")).to_contain_text('["1"]')
    kim.locator("#halt").get_by_label("Reason").fill("Refunds go out twice")
    kim.get_by_role("button", name="Halt writes").click()
    expect(rae.locator("#halts")).to_contain_text("kim halted every write")
    assert office.run("Refund 2 $20", "r").why == "writes_halted"

    kim.locator("#limits").get_by_text("Change it").click()
    kim.locator("#limits").get_by_label("New value").fill("4500")
    kim.locator("#limits").get_by_label("Reason").first.fill("Paid by hand")
    kim.get_by_role("button", name="Set", exact=True).click()
    expect(kim.locator("#changes")).to_contain_text("by kim: Paid by hand")
    expect(kim.locator("#limits")).to_contain_text("90%")
    kim.get_by_role("button", name="Unhalt").click()
    expect(rae.locator("#halts")).to_be_empty()
    rae.goto("/runs/r")
    expect(rae.locator("#status")).to_have_text("done")
    expect(rae.get_by_role("link", name="Controls")).to_have_count(0)

    Tokens(office.desk.journal).revoke("rae")
    expect(rae.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_budget_is_raised_under_a_name_and_a_long_run_is_followed_and_paged(office, monkeypatch):
    assert office.run("Refund 1 $10", "r", budget=Budget(calls={"refund": 0})).why == "budget_calls"
    page = office.page(path="/runs/r", viewport={"width": 1280, "height": 720})
    page.get_by_label("Calls of refund").fill("20")
    page.get_by_role("button", name="Change and resume").click()
    expect(page.locator("#status")).to_have_text("done")
    expect(page.locator("#timeline")).to_contain_text("given by kim")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    aside(office.agent.send_sync, "r", " ".join(f"{order} $1" for order in range(101, 110)))
    expect(page.locator("#timeline")).to_contain_text("R-109")
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport()

    monkeypatch.setattr("endstop.console.pages.runs.ROWS_SHOWN", 4)
    page.goto("/runs/r")
    page.get_by_role("link", name="earlier").click()
    expect(page.locator("#timeline > li").last).to_contain_text("R-107")
    page.get_by_role("link", name="later").click()
    expect(page.locator("#timeline > li").first).to_contain_text("R-108")


def test_a_team_shows_who_said_what_to_whom(office):
    table = [Edge("start", "writer", act, "editor", "edit") for act in ("draft", "decline")]
    team = Team([Role("writer"), Role("editor")], [*table, Edge("edit", "editor", "publish", USER, END)])
    replies = iter(['{"act": "draft", "payload": "Roses are red."}'] * 2 + ["It will do."])  # the editor cannot draft
    model = FunctionModel(lambda _: next(replies))
    assert office.run("A verse", "r", Agent(model, pattern=team, journal=office.desk.journal)).why == "done"
    page = office.page("rae", "/runs/r")
    expect(page.locator("li.message b")).to_have_text(["writer → editor", "editor → user"])
    expect(page.locator("li.message .text")).to_have_text(["Roses are red.", "It will do."])
    expect(page.locator("#timeline")).to_contain_text("a reply of editor was not used")
    assert (shown := page.locator("#timeline").inner_text()).count("Roses") == 1 and "{" not in shown


def test_a_finding_leads_to_its_row_which_has_a_date_and_a_number(office, monkeypatch):
    monkeypatch.setattr("endstop.console.pages.runs.ROWS_SHOWN", 3)
    looks = [call("get_order", order_id=order) for order in ("W1", "W2", "W3", *["W4"] * 9)]
    agent = Agent(ScriptedModel(*looks), tools=[shop.get_order], journal=office.desk.journal)
    assert office.run("Find it", "r", agent).why == "no_progress"
    page = office.page("rae", "/runs/r?tab=diagnosis")
    page.locator("#diagnosis .list > div", has_text="Step repetition").get_by_role("link").click()
    expect(page.locator("#here")).to_be_in_viewport()
    expect(row := page.locator("li.target")).to_contain_text('get_order(order_id="W4")')
    expect(page.locator("#here")).to_contain_text(re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s+#\d+"))
    earlier = page.locator("#timeline > li").first
    number = earlier.get_attribute("id")
    earlier.get_by_role("link", name="#").first.click()
    expect(row).to_have_id(number)


def test_the_list_agrees_with_each_runs_page(office):
    async def stall(messages):
        if len(messages) > 1:
            is_stalled.set()
            await asyncio.to_thread(may_end.wait)
        return desk.reply(messages)

    is_stalled, may_end = threading.Event(), threading.Event()
    other = dataclasses.replace(office.agent, name="other")  # not served, so its cancellation stays unread
    office.run("Refund 1 $10", "done")
    aside(office.agent.fork_sync, "done", new_id="fork", step=1)
    for run_id in ("waiting", "cancelled"):
        office.run("Refund 2 $300", run_id, other)
    other.runs.cancel("cancelled")
    slow = dataclasses.replace(other, model=FunctionModel(stall, price=Price(3, 15)))
    (thread := threading.Thread(target=slow.run_sync, args=["Refund 3 $10"], kwargs={"run_id": "live"})).start()
    try:
        until(is_stalled.is_set)
        page, listed = office.page("rae", "/runs"), {}
        for row in page.locator("tbody tr").all():
            _, status, _, steps, _, cost, _ = row.locator("td").all_inner_texts()
            listed[row.locator(".mono").inner_text()] = [status, steps, cost]
        for run_id, figures in listed.items():
            page.goto(f"/runs/{run_id}")
            parts = "#status", "dt:text-is('Steps') + dd", "dt:text-is('Cost') + dd"
            assert [page.locator(part).inner_text() for part in parts] == figures, run_id
    finally:
        may_end.set()
        thread.join()
    assert listed == {
        "done": ["done", "2", "$0.0068"],
        "fork": ["done", "1", "$0.0034"],
        "waiting": ["awaiting approval", "1", "$0.0034"],
        "cancelled": ["cancelled", "1", "$0.0034"],
        "live": ["running", "2", "$0.0034"],
    }


def test_errors_are_in_plain_words(office):
    office.run("Hello", "r")
    page = office.page(path="/runs/r")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#send [role=status]")).to_have_text("Type the message first.")
    page.goto("/start")
    page.get_by_label("Task").fill("Hello")
    for context, reason in [("ada", "The context must be JSON"), ("[1]", "The value of 'context' should be")]:
        page.get_by_label("Context").fill(context)
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("status")).to_contain_text(reason)
    page.goto("/runs/r")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()


def test_the_risk_report_says_when_records_were_left_out(browser):
    Path("shop.yaml").write_text(SHOP.source)
    records = Path(written("runs.jsonl", [record(LOGIN, refund(), task_id=task) for task in range(5)]))
    records.write_text(records.read_text() + "{broken\n")
    words = "risk shop.yaml runs.jsonl --unsafe denied --brief --skip-bad --html risk.html"
    assert cli(*words.split()).code == 0
    with browser.new_page() as page:
        page.set_content(Path("risk.html").read_text())
        expect(page.get_by_text("1 record could not be read")).to_be_visible()


def test_a_search_of_runs_goes_on_past_empty_pages(office):
    titles = ["odd even", *["odd", "even"] * 1100]
    add_runs(office.agent.runs.store, [Summary(f"old{n}", "support", "done", n, n, it) for n, it in enumerate(titles)])
    page = office.page()
    page.goto("/runs?q=odd+even", wait_until="commit")
    expect(page.locator("#runs")).to_contain_text("old0")


def test_every_page_fits_a_wide_and_a_narrow_screen(office):
    other = shop.support(office.desk.journal, policy=None, name="other")
    office.run("Compare " + "long" * 200, "graphs", other)
    tasks = {"r": "1 $20 2 $1500 " + "long" * 200, "d": "3 $13", "q" * 200: "Ask: Why?"}
    for number, (run_id, task) in enumerate(tasks.items()):
        office.run(task, run_id, context={"customer": str(number) * 99})
    office.agent.runs.halt(by="kim", reason="long" * 99)
    page, call_id = office.page(path="/policies"), office.agent.runs.explain("r")[0].call_id
    expect(page.get_by_text("Counterexample")).to_be_visible(timeout=180_000)
    expect(page.locator(".graph")).to_contain_text("refund")
    paths = ["/policies", "/", "/?view=list", "/runs?q=2", "/start", "/search", "/overview", "/controls", "/absent"]
    paths += ["/runs/r", f"/runs/r/calls/{call_id}", f"/runs/{'q' * 200}", "/runs/r?tab=diagnosis"]
    for path in (*paths, "/runs/graphs?tab=graphs"):
        page.goto(path)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)
    page.reload()
    root = page.locator(".graph g").first.bounding_box()
    assert 0 <= root["x"] <= 360 - root["width"]
