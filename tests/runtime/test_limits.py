import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from endstop import Agent, Approve, Resolve, Retry, ToolError, parse_policy, tool
from endstop.core.effects import Planned
from endstop.testing import ScriptedModel, call
from tests.runtime.bank import LIMITED, Bank


def used(gate, name, key=None):
    return sum(Decimal(str(each.value)) for each in gate.runs.state.show(name=name, key=key))


@pytest.fixture
def clock(monkeypatch):
    def set_to(text):
        at = int(datetime.fromisoformat(text).astimezone(UTC).timestamp()) * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: at)

    return set_to


def test_limits_count_over_runs_and_keys_and_only_failure_makes_room(bank):
    gate = bank.gate()
    assert [bank.pay(gate, 100, to="closed"), bank.pay(gate, 99.9), bank.pay(gate, 0.11)] == ["failed", "ok", "daily"]
    assert bank.pay(gate, -50) != "ok" and bank.pay(bank.gate(), 0.1) == "ok"
    assert [bank.pay(gate, 100, who) for who in ("bob", "cy")] == ["ok", "company"]
    assert (used(gate, "daily", "ann"), used(gate, "company")) == (100, 200)


def test_windows_roll_or_follow_the_calendar(clock):
    gate = (bank := Bank()).gate(LIMITED.replace("max: 250", "each: day, zone: Europe/Berlin, max: 150"))
    steps = [
        ("2027-03-01T23:00+01:00", 100, "ann", "ok"),
        ("2027-03-01T23:59+01:00", 100, "bob", "company"),
        ("2027-03-02T00:00+01:00", 100, "bob", "ok"),
        ("2027-03-02T22:59+01:00", 1, "ann", "daily"),
        ("2027-03-02T23:00+01:00", 50, "ann", "ok"),
    ]
    for at, amount, who, outcome in steps:
        clock(at)
        assert bank.pay(gate, amount, who) == outcome, at


def test_calls_overlap_and_those_that_lose_the_race_are_denied_with_no_intent(bank):
    gate, inside = bank.gate(), asyncio.Barrier(5)
    bank.meanwhile = inside.wait

    async def crowd():
        calls = (gate.call(f"r{n}", "k", "pay", {"amount": 50}, context={"customer": f"c{n}"}) for n in range(9))
        return await asyncio.wait_for(asyncio.gather(*calls), 60)

    results = asyncio.run(crowd())
    assert sorted(each.rules for each in results) == [()] * 5 + [("company",)] * 4
    kinds = [{type(entry.event).__name__ for entry in gate.runs.events(f"r{n}")} for n in range(9)]
    assert ["Admitted" in each for each in kinds] == [each.ok for each in results]


def test_a_rule_that_reads_a_total_is_judged_on_the_total_at_its_commit(bank):
    gate = bank.gate(LIMITED.replace("decimal}}", """decimal}, require: {slow: 'used("company") < 30'}}"""))

    async def crowd():
        calls = (gate.call(f"r{n}", "k", "pay", {"amount": 10}, context={"customer": f"c{n}"}) for n in range(6))
        return await asyncio.gather(*calls)

    assert sum(each.ok for each in asyncio.run(crowd())) == 3


def test_a_rule_is_judged_again_if_another_process_moves_its_total_before_the_commit(bank, monkeypatch):
    rules = LIMITED.replace("decimal}}", """decimal}, require: {slow: 'used("company") < 10'}}""")
    kind = type(bank.gate().runs.store)
    commit_group = kind.commit_group

    def pay(run):
        return bank.gate(rules).call_sync(run, "k", "pay", {"amount": 10}, context={"customer": run})

    def overtaken(store, shares, *, durable):
        if any(share.intent for share in shares):
            monkeypatch.setattr(kind, "commit_group", commit_group)
            with ThreadPoolExecutor() as other:
                assert other.submit(pay, "first").result().ok
        return commit_group(store, shares, durable=durable)

    monkeypatch.setattr(kind, "commit_group", overtaken)
    assert pay("second").rules == ("slow",)


@pytest.mark.parametrize("done", [True, False])
def test_a_doubt_holds_its_amount_alone_until_it_is_resolved(bank, done):
    gate = bank.gate()
    assert [bank.pay(gate, 80, to="silent", run="d"), bank.pay(gate, 20), bank.pay(gate, 1)] == [
        "in_doubt",
        "ok",
        "daily",
    ]
    gate.runs.decide("d", gate.runs.get("d").pending[0].id, Resolve(done))
    assert bank.pay(gate, 80) == ("daily" if done else "ok")
    assert bank.pay(gate, 80, to="silent", run="d") == ("ok" if done else "daily") and used(gate, "daily") == 100


def test_a_person_may_approve_more_and_the_limit_is_checked_again_after_any_approval():
    gate = (bank := Bank()).gate(LIMITED.replace("max: 100", "max: 100, ask: manager"))
    assert [bank.pay(gate, 150, run=run) for run in "ab"] == ["awaiting_approval"] * 2 and used(gate, "company") == 0
    for run in "ab":
        gate.runs.decide(run, gate.runs.get(run).pending[0].id, Approve("mo"))
    assert [bank.pay(gate, 150, run=run) for run in "ab"] == ["ok", "company"]


@pytest.mark.parametrize(
    ("effect", "error"), [("idempotent", ConnectionError()), ("write", ToolError("Busy.", retry=True))]
)
def test_a_call_that_is_tried_again_counts_once(bank, effect, error):
    errors = [error]

    def pay(amount: float, to: str) -> str:
        if errors:
            raise errors.pop()
        return "paid"

    bank.tools = [tool(pay, effect=effect, retry=Retry(2, first=0.001))]
    gate = bank.gate(LIMITED.replace("pay: {", f"pay: {{effect: {effect}, "))
    assert bank.pay(gate, 100) == "ok" and used(gate, "daily") == 100


def agent(bank, *replies, text=LIMITED, **options):
    return Agent(
        ScriptedModel(*replies, "Done."), tools=bank.tools, policy=parse_policy(text), journal=bank.journal, **options
    )


def statuses(made, run_id):
    made.run_sync("Go.", run_id=run_id, context={"customer": "ann"})
    return [each.outcome for each in made.runs.explain(run_id)]


def test_parallel_reads_count_and_a_run_replays_after_its_totals_have_moved():
    bank, text = Bank(), LIMITED + "  looks: {count: balance, per: customer, max: 2}\n"
    made = agent(bank, [call("balance")] * 3, call("pay", amount=60), text=text)
    assert statuses(made, "a") == ["ok", "ok", "denied", "ok"]
    assert statuses(agent(bank, call("pay", amount=60), text=text), "b") == ["denied"]
    assert made.replay_sync("a").why == "done"


def test_a_dry_run_counts_its_own_calls_and_reserves_nothing_and_a_shadow_run_counts_all():
    bank, calls = Bank(), [call("pay", amount=40)] * 2
    assert bank.pay(gate := bank.gate(), 30) == "ok"
    assert statuses(agent(bank, *calls, mode="dry_run"), "dry") == ["ok", "denied"] and used(gate, "daily") == 30
    assert statuses(agent(bank, *calls, call("pay", amount=-99), mode="shadow"), "shadow") == ["ok"] * 3
    assert used(gate, "daily") == 110


@pytest.mark.parametrize("writes", [False, True])
def test_a_fork_from_before_a_payment_has_no_more_room_than_its_source_left(writes):
    made = agent(bank := Bank(), call("pay", amount=60))
    assert statuses(made, "a") == ["ok"]
    fork = agent(bank, call("pay", amount=60)).fork_sync("a", step=0, writes=writes)
    assert (made.runs.get(fork.run_id).denials, bank.paid) == (1, [60])


def test_previews_and_finish_rules_see_the_journals_totals():
    async def planning(run, task):
        previews = await run.preview([Planned("pay", {"amount": 40}, ())] * 2)
        return [each.decision for each in previews]

    bank, text = Bank(), LIMITED + """finish: {spent: 'used("daily") >= 30'}\n"""
    assert bank.gate(text).finish_sync("early", context={"customer": "ann"}).objection
    assert bank.pay(bank.gate(), 30) == "ok"
    outcome = agent(bank, text=text, pattern=planning).run_sync("Plan.", context={"customer": "ann"})
    assert outcome.value == ["allow", "deny"]


@pytest.mark.parametrize("window", ["within: hours(24)", "each: day"])
def test_a_run_that_saw_the_clock_jump_ahead_still_counts_what_others_have_paid(clock, window):
    gate = (bank := Bank()).gate(LIMITED.replace("within: hours(24)", window))
    clock("2028-03-01T00:10+00:00")
    assert bank.pay(gate, 1, run="ahead") == "ok"
    clock("2027-03-01T09:00+00:00")
    assert bank.pay(gate, 90) == "ok"
    clock("2027-03-01T18:00+00:00")
    assert [gate.call_sync("ahead", None, "pay", {"amount": amount}).rules for amount in (90, 9)] == [("daily",), ()]
