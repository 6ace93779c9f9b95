"""What the pages hold, and how graphs are laid out. The browser tests use them."""

import html
import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from endstop import Agent
from endstop.console.rendering import in_words
from endstop.patterns import react
from endstop.runtime.operator.explanation import RuleResult
from endstop.testing import ScriptedModel, call
from endstop.traces.reports.layout import Box, Link, lay_out
from tests.console import shop
from tests.console.server import serving, until
from tests.support import policy

MARKUP = "<img src=x onerror=alert(1)>\"'</textarea></svg>{{7*7}}"


def test_a_card_has_what_a_decision_needs(console):
    console.waiting("It leaks. Refund $320")
    page = html.unescape(until(lambda: "Approve" in (page := console.page("/", "manager-1")) and page))
    for part in ('"W1042"', "args.amount > 200", "Visa ending 4242", "It leaks.", "Espresso machine"):
        assert part in page
    assert "Nothing waits for you" in console.page("/", "finance-1")
    assert '<button class="primary good"' not in console.page("/?everyone=true", "finance-1")


def test_a_run_shows_its_state_cost_denials_graphs_and_diagnosis(console):
    shop.support().run_sync("Compare, and refund $900", run_id="r")
    timeline = html.unescape(console.page("/runs/r"))
    for part in ('stage = "found"', "948 tokens · $0.0034", "refund denied", "[cap]", "<b>done</b>"):
        assert part in timeline
    assert "<b>Answer</b>" not in timeline
    drawn = console.page("/runs/r?tab=graphs")
    assert (drawn.count('class="link"'), "pruned · score 0.2" in drawn, "W1043" in drawn) == (6 + 3, True, True)
    assert "Modes looked for" in console.page("/runs/r?tab=diagnosis")
    assert all(": 1</title>" in console.page(f"/overview?period={period}") for period in ("day", "week", "month"))


def test_sub_tasks_are_named_and_an_answer_that_no_model_said_is_shown():
    async def pattern(run, task):
        await run.note("beam_search-0123abcd", {"id": "0", "parents": []})
        return f"{await react(run, task)}, by a vote"

    rules = policy("tools: {}\nframes: {main: {tools: [repair]}, repair: {about: Mend it., tools: []}}")
    model = ScriptedModel(call("repair"), call("leave_repair"), "Mended")
    (agent := Agent(model, policy=rules, pattern=pattern, journal="runs.db")).run_sync("Go", run_id="r")
    with serving(agent) as console:
        page = console.page("/runs/r")
        assert all(part in page for part in ("entered the sub-task repair", "left repair", "Mended, by a vote"))
        assert "<h2>Beam search</h2>" in console.page("/runs/r?tab=graphs")


def test_a_run_that_goes_in_circles_is_diagnosed(console):
    model = ScriptedModel(*[call("get_order", order_id="W1")] * 9)
    assert Agent(model, tools=[shop.get_order], journal="runs.db").run_sync("Find W1", run_id="r").why == "no_progress"
    assert "<h2>Step repetition</h2>" in (page := console.page("/runs/r?tab=diagnosis"))
    assert "get_order" in console.page(re.search(r"/runs/r\?time=\d+", page)[0]).partition('id="here"')[2][:900]


def test_an_erased_run_is_listed_and_has_no_page(console):
    shop.support().run_sync("Refund $10 for the kettle", run_id="r")
    shop.support().runs.store.erase("r")
    assert ("erased" in (page := console.page("/runs")), "kettle" in page) == (True, False)
    assert console.get("/runs/r").status_code == console.get("/api/runs/r/stream").status_code == 404


def test_long_lists_are_paged(console, monkeypatch):
    for name in ("runs.ROWS_SHOWN", "runs.RUNS_SHOWN", "inbox.CARDS_SHOWN"):
        monkeypatch.setattr(f"endstop.console.pages.{name}", 1)
    for run_id, item in [("ab1", "kettle"), ("ab2", "mug")]:
        shop.support().run_sync(f"Refund $300 for the {item}", run_id=run_id)

    def follow(page, label):
        return console.page(
            html.unescape(page.partition(f"{label}</a>")[0].rpartition('href="')[2].partition('"')[0]), "manager-1"
        )

    assert "kettle" in follow(console.page("/runs"), "Older")
    assert all("mug" not in (page := console.page(f"/runs?q={q}")) and "/ab1" in page for q in ("kettle", "ab1"))
    assert "I will refund" in follow(console.page("/runs/ab1"), "earlier")
    until(lambda: len(console.get("/api/inbox").json()) == 2)
    assert "mug" in follow(console.page("/", "manager-1"), "newer")


def test_text_stays_text_and_hidden_characters_show():
    async def pattern(run, task):
        await run.note(MARKUP, {"id": MARKUP, "parents": [], "label": MARKUP, "status": MARKUP})
        await run.call((await run.ask(run.prompt(task))).calls[0])

    def send(to: dict) -> None: ...

    model = ScriptedModel(
        [MARKUP + "\u202e\ud800", call("send", to={MARKUP: "a\u200b\U000e0041\ufe0fb", "n": "\ud800"})]
    )
    agent = Agent(
        model, tools=[send], policy=policy("others: ask\ntools: {}"), pattern=pattern, name=MARKUP, journal="runs.db"
    )
    assert agent.run_sync(MARKUP, run_id="r", context={MARKUP: MARKUP}).why == "awaiting_approval"
    with serving(agent) as console:
        agent.runs.halt(by=MARKUP, reason=MARKUP + "\u202e", tool="other")
        call_page = f"/runs/r/calls/{agent.runs.explain('r')[0].call_id}"
        paths = (
            "/",
            "/?view=list",
            "/runs",
            "/start",
            "/runs/r",
            "/runs/r?tab=graphs",
            "/search",
            "/controls",
            call_page,
        )
        for path in (*paths, f"/runs?q={MARKUP}&status={MARKUP}"):
            page = console.page(path)
            assert ("&lt;img" in page, "<img" in page, "\u202e" in page) == (True, False, False), path
        assert r"a\u200b\udb40\udc41\ufe0fb" in console.page("/")
        assert console.get("/api/inbox").json()[0]["args"]["to"]["n"] == "\ud800"
        policy_header = console.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy_header
    assert "unsafe" not in policy_header


def test_a_server_with_nothing_has_every_page():
    with serving() as console:
        assert all(
            "<h1>" in console.page(path) for path in ("/", "/runs", "/start", "/overview", "/controls", "/policies")
        )
        missing = console.request("GET", "/runs/absent", headers={"Accept": "text/html"})
        assert (missing.status_code, "There is no run" in missing.text) == (404, True)
        for path, words in [("/nowhere", "nothing at that address"), ("/runs?since=x", "This address has a mistake")]:
            assert words in console.request("GET", path, headers={"Accept": "text/html"}).text


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8), st.booleans()), max_size=16))
def test_no_boxes_overlap_in_any_graph(pairs):
    boxes = [Box(["x" * (1 + 4 * number)] * (1 + number % 3)) for number in range(9)]
    drawing = lay_out(boxes, [Link(boxes[a], boxes[b], ("label",) * named) for a, b, named in pairs])
    assert len(drawing.paths) == sum(a != b for a, b, _ in pairs)
    for one, other in combinations(drawing.boxes, 2):
        apart = (
            abs(one.x - other.x) * 2 >= one.width + other.width,
            abs(one.y - other.y) * 2 >= one.height + other.height,
        )
        assert any(apart)
    assert all(box.width / 2 <= box.x <= drawing.width - box.width / 2 for box in drawing.boxes)


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        (
            "args.n >= 2 or args.name != 'a > b'",
            {"args.n": 3, "args.name": "x"},
            "n (3) is at least 2 or name (\"x\") is not 'a > b'",
        ),
        (
            "total(pay.n) + args.n > cap",
            {"total(pay.n)": 4, "args.n": 1, "cap": 2},
            "total(pay.n) (4) + n (1) is more than cap (2)",
        ),
        ("any(x < 0 for x in args.xs)", {"args.xs": [-1]}, "any(x is less than 0 for x in xs ([-1]))"),
        (
            "the sum of pay.n per who is at most 30",
            {"who": "ada", 'used("day")': 29, "args.n": 5},
            'the sum of pay.n per who ("ada") is at most 30, with used("day") (29), n (5)',
        ),
    ],
)
def test_a_rule_is_put_in_words_with_its_values(text, values, words):
    assert in_words(RuleResult("approve", "manager", text, "asks", values)) == words
