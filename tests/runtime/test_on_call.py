"""Halts, search, explanations and trials."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from endstop import Agent, Approve, Retry, Runs, UsageError, parse_policy, tool
from endstop.runtime.temporal.segment import advance, enqueue, ready
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.cli.runner import cli
from tests.runtime.bank import LIMITED, SHARED, Bank

WHO = {"by": "kim", "reason": "A bad deploy."}
ANN = {"customer": "ann"}


@pytest.mark.parametrize("text", [LIMITED, SHARED], ids=["limits", "shared"])
@pytest.mark.parametrize("scope", [{}, {"policy": "payments"}, {"tool": "pay"}], ids=str)
def test_a_halt_stops_writes_and_loses_no_work(bank, text, scope):
    gate, runs = bank.gate(text), Runs(bank.journal)
    runs.halt(policy="other", **WHO)
    runs.halt(tool="wire", **WHO)
    assert bank.pay(gate, 10) == "ok"
    runs.halt(**scope, **WHO)
    assert bank.pay(gate, 90, run="w") == bank.pay(bank.gate(text), 90, run="w") == "writes_halted"
    assert gate.call_sync("w", "look", "balance", {}).ok and bank.paid == [10]
    assert runs.unhalt(by="kim", **scope) and bank.pay(gate, 90, run="w") == "ok" and bank.paid == [10, 90]
    assert [(each.action, each.by) for each in runs.changes()[2:]] == [("halt", "kim"), ("unhalt", "kim")]
    with pytest.raises(UsageError, match="none was lifted"):
        runs.unhalt(by="kim")


def test_a_halt_names_the_versions_of_its_policy_that_it_leaves_out():
    bank = Bank()
    assert bank.pay(bank.gate(), 1) == bank.pay(bank.gate(LIMITED.replace("payments", "payments-v2")), 1) == "ok"
    halt = "halt", "--by", "kim", "--reason", "A test.", "--journal", "runs.db", "--policy"
    assert "'payments-v2'" in cli(*halt, "payments").err
    assert not cli(*halt, "payments-v2").err


def test_a_halt_between_the_decision_and_its_commit_stops_the_write(bank, monkeypatch):
    commit = bank.journal.commit_group

    def halting(shares, **options):
        if any(share.intent for share in shares):
            Runs(bank.journal).halt(**WHO)
        return commit(shares, **options)

    monkeypatch.setattr(bank.journal, "commit_group", halting)
    assert bank.pay(gate := bank.gate(), 10) == "writes_halted" and bank.paid == []
    assert gate.runs.state.show(name="company")[0].value == 0


def test_a_worker_is_woken_when_its_runs_halt_is_lifted():
    bank, reply = Bank(), lambda messages: "Done." if messages[-1].role == "tool" else call("pay", amount=5)
    agent = Agent(FunctionModel(reply), tools=bank.tools, journal="runs.db")
    enqueue(agent, "Pay.", "r", None)
    agent.runs.halt(**WHO)
    assert asyncio.run(advance(agent, "r")) == ("writes_halted", None) and "kim" in agent.runs.get("r").detail
    assert not any(run for run, _ in ready(agent.runs.store, "agent"))
    agent.runs.unhalt(by="kim")
    assert "r" in [run for run, _ in ready(agent.runs.store, "agent")]
    assert asyncio.run(advance(agent, "r")) == ("done", None) and bank.paid == [5]


def test_an_idempotent_write_that_a_halt_keeps_from_being_repeated_needs_no_person():
    def pay(amount: float, to: str) -> str:
        if not gate.runs.changes():
            gate.runs.halt(**WHO)
            raise ConnectionError
        return "paid"

    (bank := Bank()).tools = [tool(pay, effect="idempotent", retry=Retry(2, first=0.001))]
    gate = bank.gate(LIMITED.replace("pay: {", "pay: {effect: idempotent, "))
    assert bank.pay(gate, 5, run="r") == "writes_halted"
    gate.runs.unhalt(by="kim")
    assert bank.pay(gate, 5, run="r") == "ok"


def test_turns_and_calls_are_found_by_what_they_did(bank):
    def found(*words, **filters):
        return [(each.run_id, each.tool or each.kind) for each in runs.search(*words, **filters)]

    model = ScriptedModel("Hello.", call("pay", amount=30, to="Café-17"), call("pay", amount=900), "Sorry, no.", "No.")
    agent = Agent(model, tools=bank.tools, policy=parse_policy(LIMITED), journal=bank.journal)
    agent.run_sync("Hi", run_id="a", context=ANN)
    assert (runs := agent.runs).list(search="4711") == []
    agent.send_sync("a", "Refund order 4711 \ud800 返金して")
    assert bank.pay(bank.gate(), 30, "bob", "order-4711", "b") == "ok"
    assert [run.run_id for run in runs.list(search="4711")] == ["b", "a"] and runs.list(search="hi CAFÉ sorry")
    assert found("4711") == [("b", "pay"), ("a", "user")] and found("返金") == [("a", "user")]
    assert found("4711", decision="deny") == found(rule="daily") == found(args={"amount": "900"}) == [("a", "pay")]
    assert found("order-17") == found(tool="pa") == found(args={"to": "café"}) == found('" OR *') == []
    assert len(found(tool="pay", since=datetime.now(UTC) - timedelta(hours=1), limit=2)) == 2
    assert found(tool="pay", until=datetime.now(UTC) - timedelta(hours=1)) == []
    agent.fork_sync("a", step=3, new_id="fork")
    assert sum(hour.denials for hour in runs.totals()) == 1
    (denied,) = runs.search(decision="deny")
    assert runs.explain(denied.run_id, denied.call_id)[0].args["amount"] == 900


def test_the_index_keeps_up_when_the_newest_run_is_removed_or_the_file_is_rewritten():
    gate = (bank := Bank()).gate()
    for run in ("first", "second"):
        bank.pay(gate, 1, to=run, run=run)
    assert gate.runs.search("second")
    gate.runs.store.remove("second")
    bank.pay(gate, 1, to="third", run="second")
    gate.runs.store.compact()
    bank.pay(gate, 1, to="fourth")
    assert [len(gate.runs.search(word)) for word in ("first", "second", "third", "fourth")] == [1, 0, 1, 1]


def test_a_call_is_explained_by_the_policy_and_the_values_of_its_time(bank):
    text = LIMITED.replace("decimal}}", "decimal}, require: {open: is_open()}, approve: {manager: args.amount > 50}}")
    text += "facts: {is_open: {returns: bool}}\n"
    gate = bank.gate(text, facts={"is_open": lambda: True})
    assert [bank.pay(gate, 12.5), bank.pay(gate, 60, run="r")] == ["ok", "awaiting_approval"]
    assert [each.decision for each in gate.runs.explain("r")[0].people] == ["waiting"]
    gate.runs.decide("r", gate.runs.get("r").pending[0].id, Approve("mo"))
    assert bank.pay(gate, 60, run="r") == "ok"
    later = bank.gate(LIMITED.replace("max: 100", "max: 80"))
    assert later.call_sync("r", "k2", "pay", {"amount": 8}).rules == ("daily",)
    allowed, denied = Runs(bank.journal).explain("r")
    assert (allowed.decision, allowed.outcome, allowed.policy_text) == ("allow", "ok", text)
    assert [(each.role, each.decision, each.by) for each in allowed.people] == [("manager", "approved", "mo")]
    verdicts = {rule.name: rule.verdict for rule in allowed.rules}
    assert verdicts == {"open": "holds", "daily": "holds", "company": "holds", "manager": "asks"}
    seen = [
        {value for rule in it.rules if rule.name == "daily" for value in rule.values.values()}
        for it in (allowed, denied)
    ]
    assert 12.5 in seen[0] and 72.5 in seen[1] and "max: 80" in denied.policy_text
    assert gate.runs.explain("r", "k2") == gate.runs.explain("r", "2") == [denied]
    assert gate.runs.policy("r").digest == denied.policy_digest and len(gate.runs.store.policies.all()) == 2


def test_a_candidate_is_tried_on_later_calls_with_the_totals_of_earlier_ones(bank):
    gate = bank.gate()
    assert bank.pay(gate, 45) == "ok"
    gate.runs.shadow.start(parse_policy(LIMITED.replace("max: 100", "max: 50").replace("250", "900")), **WHO)
    assert [bank.pay(gate, *each) for each in [(5,), (6,), (50, "bob"), (500, "cy")]][:3] == ["ok"] * 3
    (report,) = gate.runs.shadow.report()
    assert report.calls == 4 and not report.problems
    assert [(it.args["amount"], it.enforced, it.shadow, *it.reasons) for it in report.differences] == [
        (6, "allow", "deny", "daily")
    ]
    assert gate.runs.state.show(name="daily")[0].max == 100
    gate.runs.shadow.stop("payments", by="kim")
    assert gate.runs.shadow.report() == []


def test_a_call_whose_default_does_not_fit_its_own_type_can_be_edited():
    def pay(amount: float, to: str, note: str = None) -> str:  # noqa: RUF013 - as users write it
        bank.paid.append((amount, note))
        return "paid"

    (bank := Bank()).tools = [pay]
    gate = bank.gate(LIMITED.replace("max: 100", "max: 100, ask: manager"))
    assert bank.pay(gate, 150, run="r") == "awaiting_approval"
    gate.runs.decide("r", gate.runs.get("r").pending[0].id, Approve("mo", args={"amount": 120}))
    assert bank.pay(gate, 150, run="r") == "ok" and bank.paid == [(120, None)]


def test_an_argument_is_found_by_any_spelling_of_its_number(bank):
    gate = bank.gate()
    assert bank.pay(gate, 12.5, run="a") == bank.pay(gate, 20.0, run="b") == "ok"
    found = [gate.runs.search(args={"amount": it}) for it in ("12.50", 12.5, 20, "20.00", 2, 200)]
    assert [[match.run_id for match in each] for each in found] == [["a"], ["a"], ["b"], ["b"], [], []]
