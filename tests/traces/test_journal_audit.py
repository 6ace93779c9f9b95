"""Auditing a journal with the policy that enforced it gives the gate's own decisions."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from endstop import Agent, Approve, Gate, Resolve, ToolError, Waiting, tool
from endstop.testing import ScriptedModel, call
from endstop.traces import Auditor, read_traces
from tests.support import endstop, policy

RULES = """
    context: {customer: str}
    facts: {is_open: {returns: bool}}
    state: {looks: int = 0}
    shared: {key: customer, state: {paid: int = 0, tried: int = 0}}
    tools:
      look:
        effect: read
        args: {amount: int}
        returns: int
        require: {few: count(look) + failures(look) < 2}
        ensure: {small: result < 5}
      "p*":
        args: {amount: int}
        require: {open: is_open() or args.amount < 3, cap: paid + args.amount <= 12, patience: tried < 5}
        approve: {manager: args.amount > 3 and not said(args.amount)}
        before: tried += 1
        after: paid += args.amount
    limits:
      all: {sum: pay.amount, within: hours(1), max: 14}
      looks: {count: look, per: customer, max: 3}
    """
RUNS = {"a1": "ann", "a2": "ann", "b1": "bob"}
RUN, AMOUNT = st.sampled_from(list(RUNS)), st.integers(1, 6)
CALL = st.tuples(st.sampled_from(["pay", "pay", "look"]), RUN, AMOUNT, st.sampled_from(["ok", "ok", "fail", "slow"]))
STEP = CALL | CALL | st.tuples(st.sampled_from(["hear", "flip", "approve", "wake"]), RUN, AMOUNT, st.just(""))


class World:
    """Drives a gate, and notes the gravest thing that it said of each call."""

    def __init__(self, journal):
        self.is_open, self.decided, self.asked, self.slow = True, {}, [], {}
        self.awake = asyncio.Event()

        async def act(amount, how):
            if how == "slow":
                self.began.set()
                await self.awake.wait()
            if how == "fail":
                raise ToolError("declined")
            return amount

        async def pay(amount: int, how: str, key: str) -> int:
            return await act(amount, how)

        async def look(amount: int, how: str, key: str) -> int:
            return await act(amount, how)

        self.gate = Gate(
            policy(RULES),
            tools=[pay, tool(look, effect="read")],
            facts={"is_open": lambda: self.is_open},
            journal=journal,
        )

    async def call(self, run, name, args):
        try:
            result = await self.gate.call(run, args["key"], name, args, context={"customer": RUNS[run]})
        except Waiting as waiting:
            self.decided[args["key"]] = "ask"
            self.asked += [(run, name, args, each.id) for each in waiting.pending[-1:]]
        else:
            self.decided[args["key"]] = "deny" if result.status == "denied" else self.decided.get(args["key"], "allow")

    async def wake(self):
        self.awake.set()
        await asyncio.gather(*self.slow.values())
        self.slow, self.awake = {}, asyncio.Event()

    async def take(self, number, kind, run, amount, how):
        # A write has its run and its customer's state to itself, so only other calls can overlap one.
        is_read = kind == "look" and all(name == "look" for name, _, _ in self.slow)
        if kind in ("wake", "approve") or (not is_read and any(RUNS[each] == RUNS[run] for _, each, _ in self.slow)):
            await self.wake()
        if kind == "hear":
            await self.gate.hear(run, f"Pay {amount}.", context={"customer": RUNS[run]})
        elif kind == "flip":
            self.is_open = not self.is_open
        elif kind == "approve" and self.asked:
            run, name, args, pending = self.asked.pop(0)
            self.awake.set()
            self.gate.runs.decide(run, pending, Approve(by="mo"))
            await self.call(run, name, args)
            await self.wake()
        elif kind in ("pay", "look"):
            self.began = asyncio.Event()
            task = asyncio.ensure_future(self.call(run, kind, {"amount": amount, "how": how, "key": str(number)}))
            began = asyncio.ensure_future(self.began.wait())
            await asyncio.wait([task, began], return_when="FIRST_COMPLETED")
            began.cancel()
            self.slow |= {} if task.done() and not task.result() else {(kind, run, number): task}


def audited(rules, journal):
    return [verdict for _, verdicts in Auditor(rules).audit_all(read_traces(journal)) for verdict in verdicts]


@settings(max_examples=20, phases=[Phase.generate])
@given(st.lists(STEP, min_size=8, max_size=20))
def test_the_audit_of_a_journal_agrees_with_its_gate(steps):
    async def drive(journal):
        world = World(journal)
        for number, step in enumerate([("pay", "b1", 1, "ok"), *steps]):
            await world.take(number, *step)
        await world.wake()
        return world.decided

    with TemporaryDirectory() as folder:
        decided = asyncio.run(drive(journal := f"{folder}/runs.db"))
        # With other names for its limits, the audit must work out by itself all that the gate saw.
        for rules in (RULES, RULES.replace("all:", "whole:").replace("looks: {count", "seen: {count")):
            assert {each.call.args["key"]: each.decision for each in audited(policy(rules), journal)} == decided


def pay(amount: int) -> str:
    if amount == 7:
        raise OSError("The line dropped.")
    return "paid"


def test_a_fact_that_the_gate_never_fetched_leaves_the_call_not_judged():
    Agent(ScriptedModel(call("pay", amount=1), "Done."), tools=[pay], journal="runs.db").run_sync("Pay.")
    rules = policy("facts: {is_open: {returns: bool}}\ntools: {pay: {require: {open: is_open()}}}")
    assert [verdict.decision for verdict in audited(rules, "runs.db")] == ["not judged"]


def test_the_calls_that_a_fork_copied_count_once():
    model = ScriptedModel(call("pay", amount=1), "Done.")
    Agent(model, tools=[pay], journal="runs.db").run_sync("Pay.", run_id="r1")
    Agent(
        ScriptedModel(call("pay", amount=1), call("pay", amount=2), "Done."), tools=[pay], journal="runs.db"
    ).fork_sync("r1", step=1)
    rules = policy("tools: {pay: {args: {amount: int}}}\nlimits: {all: {sum: pay.amount, max: 3}}")
    found = sorted((each.call.args["amount"], each.decision) for each in audited(rules, "runs.db"))
    assert found == [(1, "allow"), (2, "allow")]


CAPPED = "tools: {pay: {args: {amount: int}}}\nlimits: {all: {sum: pay.amount, max: 10}}"
SHARED = """
    shared: {key: "'all'", state: {paid: int = 0}}
    tools: {pay: {args: {amount: int}, require: {cap: paid + args.amount <= 10}, after: paid += args.amount}}
    """


def decisions(rules):
    return sorted((each.call.args["amount"], each.decision) for each in audited(policy(rules), "runs.db"))


def test_a_doubt_resolved_as_not_done_makes_room_before_its_run_goes_on():
    gate = Gate(policy(CAPPED), tools=[pay], journal="runs.db")
    with pytest.raises(Waiting) as waiting:
        gate.call_sync("a", "1", "pay", {"amount": 7})
    assert not gate.call_sync("b", "1", "pay", {"amount": 5}).ok
    gate.runs.decide("a", waiting.value.pending[0].id, Resolve(done=False))
    assert gate.call_sync("b", "2", "pay", {"amount": 6}).ok
    assert decisions(CAPPED) == [(5, "deny"), (6, "allow"), (7, "allow")]
    assert decisions(CAPPED.replace("10", "12")) == [(5, "allow"), (6, "allow"), (7, "allow")]


@pytest.mark.parametrize("rules", [CAPPED, SHARED], ids=["a limit", "shared state"])
def test_a_pruned_run_still_counts_as_it_did_for_the_gate(rules):
    gate = Gate(policy(rules), tools=[pay], journal="runs.db")
    gate.call_sync("a", "1", "pay", {"amount": 8})
    gate.end_sync("a")
    assert [gate.call_sync("b", str(amount), "pay", {"amount": amount}).ok for amount in (5, 2, 1)] == [
        False,
        True,
        False,
    ]
    gate.runs.prune(datetime.now(UTC) + timedelta(days=1))
    assert decisions(rules) == [(1, "deny"), (2, "allow"), (5, "deny")]


def test_a_total_that_the_gate_did_not_keep_is_warned_of():
    gate = Gate(policy(CAPPED), tools=[pay], journal="runs.db")
    assert [gate.call_sync("a", str(each), "pay", {"amount": each}).ok for each in (8, 5, "x")] == [True, False, False]
    for rules, names in ((CAPPED, set()), (CAPPED.replace("10", "12"), set()), (CAPPED.replace("all", "new"), {"new"})):
        auditor = Auditor(loaded := policy(rules))
        list(auditor.audit_all(read_traces("runs.db")))
        assert auditor.recounted == names
    Path("new.yaml").write_text(loaded.source)
    assert "The totals of new were worked out" in endstop("audit", "new.yaml", "runs.db").stderr


def test_shared_state_that_is_not_the_gates_is_warned_of():
    Gate(policy(SHARED), tools=[pay], journal="runs.db").call_sync("a", "1", "pay", {"amount": 8})
    for rules, is_recounted in ((SHARED, False), (SHARED.replace("10", "12"), True)):
        auditor = Auditor(policy(rules))
        list(auditor.audit_all(read_traces("runs.db")))
        assert auditor.recounted == (set(auditor.policy.shared) if is_recounted else set())


@pytest.mark.parametrize("rules", [CAPPED, SHARED], ids=["a limit", "shared state"])
def test_a_dry_run_counts_against_itself_alone(rules):
    model = ScriptedModel(call("pay", amount=6), call("pay", amount=5), "Done.")
    Agent(model, tools=[pay], policy=policy(rules), journal="runs.db", mode="dry_run").run_sync("Pay.")
    assert Gate(policy(rules), tools=[pay], journal="runs.db").call_sync("b", "1", "pay", {"amount": 9}).ok
    for each in (rules, rules.replace("all", "whole")):
        assert decisions(each) == [(5, "deny"), (6, "allow"), (9, "allow")]


def test_a_verdict_shows_the_arguments_that_were_asked_about():
    rules = "tools: {pay: {args: {amount: int}, approve: {boss: args.amount > 5}}}"
    gate = Gate(policy(rules), tools=[pay], journal="runs.db")
    with pytest.raises(Waiting) as waiting:
        gate.call_sync("a", "1", "pay", {"amount": 9})
    gate.runs.decide("a", waiting.value.pending[0].id, Approve("mo", args={"amount": 2}))
    assert gate.call_sync("a", "1", "pay", {"amount": 9}).ok
    assert decisions(rules) == [(9, "ask")]
