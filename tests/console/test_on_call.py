"""The routes for the person on call."""

import re
from functools import partial

import pytest

from endstop import Approve
from endstop.console import operator_api
from tests.cli.runner import cli
from tests.console import desk
from tests.console.server import serving


@pytest.fixture
def bank():
    return desk.Desk()


@pytest.fixture
def console(bank):
    with serving(bank.agent()) as served:
        yield served


def test_every_route_is_for_operators_only(console):
    for route in operator_api.router.routes:
        (method,), path = route.methods, re.sub(r"{\w+}", "r", route.path)
        for who in ("manager-1", "reader-1", "bot-1"):
            assert console.request(method, path, who, json={"reason": "Because"}).status_code == 403, path
    assert console.get("/controls", "manager-1").status_code == 403
    assert console.get("/api/changes").json() == []


def test_a_halt_stops_a_run_until_it_is_lifted(console, bank):
    assert console.post("/api/halt").json() == {"detail": "Give a value for 'reason'."}
    assert console.post("/api/halt", reason="Twice", tool="refund").json()[0]["by"] == "operator-1"
    console.start("Refund 1 $10")
    console.when("writes_halted")
    assert all("Writes are halted" in console.page(path, "reader-1") for path in ("/", "/runs/r", "/search"))
    assert (console.post("/api/unhalt").status_code, bank.paid) == (409, [])
    assert console.post("/api/unhalt", tool="refund").json() == []
    console.when("done")
    assert bank.paid == [("1", 10)]


def test_a_halt_of_a_mistyped_name_is_warned_of(console):
    for scope, warning in [
        ({}, ""),
        ({"policy": "refunds"}, ""),
        ({"policy": "refunds", "tool": "refund"}, ""),
        ({"tool": "refnd"}, "names the tool"),
        ({"policy": "refnds", "tool": "refund"}, "No known policy is named"),
    ]:
        (halt,) = console.post("/api/halt", reason="Twice", **scope).json()
        assert bool(halt["warning"]) == bool(warning) and warning in halt["warning"], scope
        for page in (console.page("/controls"), console.page("/", "reader-1")):
            assert ("This halt may stop nothing" in page) == bool(warning) and warning in page, scope
            assert ("Writes are halted" in page) != bool(warning)
        assert console.post("/api/unhalt", **scope).json() == []


def test_the_search_page_takes_spaces_around_an_equals_sign(console, bank):
    bank.agent().run_sync("Refund 1 $10")
    assert "Nothing was found" not in console.get("/search", arg="amount = 10").raise_for_status().text
    assert "Nothing was found" in console.get("/search", arg="amount = 11").text


def test_state_is_shown_set_renamed_and_reset(console, bank):
    bank.agent().run_sync("Refund 1 $10")
    about = {"policy": "refunds", "reason": "Mended"}
    assert [it["value"] for it in console.get("/api/state", key="ada").json()] == [10, ["1"]]
    assert console.post("/api/state/set", name="customer-day", key="ada", value=7, **about).json()[0]["value"] == 7
    assert console.post("/api/state/set", name="customer-day", key="ada", value="7", **about).status_code == 409
    assert console.post("/api/state/rename", old="customer-day", new="daily", **about).status_code == 204
    assert console.post("/api/state/reset", name="daily", key="ada", **about).status_code == 204
    assert console.get("/api/state", name="customer-day", key="ada").json()[0]["value"] == 0
    changes = [(it["action"], it["by"]) for it in console.get("/api/changes").json()]
    assert changes == [(f"state {action}", "operator-1") for action in ("set", "rename", "reset")]


def test_a_call_is_found_and_explained(console, bank):
    bank.agent().run_sync("Refund 4711 $2500 and 4712 $10", run_id="r")
    (found,) = console.get("/api/search", arg="order=4711", rule="cap", decision="deny").json()
    (call,) = console.get("/api/runs/r/explain", call=found["call_id"]).json()
    assert (call["rules"][0]["verdict"], call["rules"][0]["values"]) == ("fails", {"args.amount": 2500})
    assert console.get("/api/search", arg="order").status_code == 422


def test_a_policy_is_tried_in_shadow_and_reads_no_file(console, bank, tmp_path):
    bank.agent().run_sync("Hello")
    (tmp_path / "base.yaml").write_text(desk.RULES)
    including = f"endstop: 1\nname: refunds\ninclude: [{tmp_path / 'base.yaml'}]\n"
    assert console.post("/api/shadow/start", text=including, reason="Try").status_code == 409
    assert console.post("/api/shadow/start", text=desk.RULES.replace("2000", "50"), reason="Try").status_code == 204
    bank.agent().run_sync("Refund 1 $60", run_id="r")
    (trial,) = console.get("/api/shadow").json()
    assert [(it["run_id"], it["enforced"], it["shadow"]) for it in trial["differences"]] == [("r", "allow", "deny")]
    assert console.post("/api/shadow/stop", policy="refunds").status_code == 204
    assert console.get("/api/shadow").json() == []


def test_a_role_that_approved_is_not_ranked_with_the_rule_that_then_denied(console, bank):
    (pending,) = bank.agent().run_sync("Refund 1 $300", run_id="r").pending
    bank.agent().run_sync("Refund 1 $10")
    console.post(f"/api/runs/r/pending/{pending.id}", "manager-1", decision="approve")
    console.when("done")
    assert re.findall(r"rule=(\w+)", console.page("/overview")) == ["once"]


def test_waiting_calls_are_related_by_an_order_and_not_by_a_choice(bank):
    for run_id, order in [("a", 11), ("b", 11), ("c", 22)]:
        last = bank.agent().run_sync(f"Refund {order} $300", run_id=run_id).pending[0].id
    with serving() as console:
        related = ["in another run" in console.page(f"/runs/{run_id}/pending/{last}") for run_id in "abc"]
    assert related == [True, True, False]


def test_the_command_warns_of_a_mistyped_halt_too(bank):
    bank.agent().run_sync("Hello")
    halt = partial(cli, "halt", "--by", "kim", "--reason", "Twice", "--journal", "runs.db", "--tool")
    assert ("Did you mean 'refund'?" in halt("refnd").err, halt("refund").err) == (True, "")


def test_a_call_that_was_approved_or_withdrawn_no_longer_reads_as_asked(bank):
    def pills():
        pages = console.page("/search", "reader-1"), console.page(f"/runs/r/calls/{call.call_id}", "reader-1")
        return {re.search(r'class="pill \w+">\s*([a-z ]+)<', page)[1] for page in pages}

    (pending,) = (agent := bank.agent()).run_sync("Refund 1 $300", run_id="r").pending
    (call,) = agent.runs.explain("r")
    with serving() as console:
        assert pills() == {"asked"}
        agent.runs.decide("r", pending.id, Approve("lee"))
        assert pills() == {"approved"}
        agent.runs.halt(by="kim", reason="Twice", policy="refunds")
        assert (agent.resume_sync("r").why, pills()) == ("writes_halted", {"held by a halt"})
        assert "A halt holds the call" in console.page(f"/runs/r/pending/{pending.id}")
        agent.runs.cancel("r")
        assert pills() == {"withdrawn"}


def test_search_and_explanations_show_a_reader_only_what_the_runs_hold(console, bank):
    bank.agent().run_sync("Refund 1 $10", run_id="r")
    for name, key, value in [("customer-day", "bo", 4321), ("refunded", "bo", ["order-of-bo"])]:
        change = {"policy": "refunds", "name": name, "key": key, "value": value, "reason": "Fraud case"}
        console.post("/api/state/set", **change).raise_for_status()
    bank.agent().run_sync("Refund 2 $10", run_id="later")
    (call,) = console.get("/api/runs/later/explain").json()
    for path in ("/search", "/search?q=fraud", "/search?q=bo", f"/runs/later/calls/{call['call_id']}"):
        assert not re.search(r"\b4321\b|order-of-bo|Fraud case", console.page(path, "reader-1")), path
        assert console.get(path, "bot-1").status_code == 403
