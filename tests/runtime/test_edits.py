"""An approver's edit that cannot run leaves them another try."""

from typing import Literal

import pytest

from endstop import Agent, Approve, Gate, Reject, UsageError, Waiting, tool
from endstop.testing import ScriptedModel, call
from tests.support import policy

RULES = """
tools:
  pay:
    args: {to: str, amount: decimal}
    require: {cap: args.amount <= 500, known: is_known(args.to), fresh: args.to not in paid}
    approve: {manager: args.amount > 200}
    after: paid.add(args.to)
facts:
  is_known: {args: {name: str}, returns: bool}
limits:
  day: {sum: pay.amount, within: hours(24), max: 600}
shared:
  key: '"all"'
  state:
    paid: set[str] = set()
"""


def pay(to: str, amount: float, by: Literal["card", "cash"] = "card") -> str:
    return f"{amount:g} to {to}"


@pytest.fixture
def gate():
    return Gate(policy(RULES), tools=[pay], facts={"is_known": lambda name: name != "eve"}, journal="runs.db")


def asked(gate):
    with pytest.raises(Waiting) as waiting:
        gate.call_sync("r", "a", "pay", {"to": "ada", "amount": 300})
    return waiting.value.pending[0]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"amount": "$250"}, "amount"),
        ({"amount": None}, "amount"),
        ({"by": "cheque"}, "cheque"),
        ({"amount": 501}, r"\[cap\]"),
        ({"amount": 450}, r"\[day\]"),
    ],
)
def test_a_bad_edit_is_refused_with_its_reason_and_the_approval_waits(gate, edit, reason):
    pending = asked(gate)
    assert gate.call_sync("other", "a", "pay", {"to": "bob", "amount": 200}).ok
    with pytest.raises(UsageError, match=f"still waits.*{reason}"):
        gate.runs.decide("r", pending.id, Approve("ann", args=edit))
    gate.runs.decide("r", pending.id, Approve("ann", args={"amount": 250}))
    assert gate.call_sync("r", "a", "pay", {"to": "ada", "amount": 300}).value == "250 to ada"


def test_an_edit_is_held_to_what_other_runs_have_done_since(gate):
    pending = asked(gate)
    assert gate.call_sync("other", "a", "pay", {"to": "ada", "amount": 1}).ok
    with pytest.raises(UsageError, match=r"\[fresh\]"):
        gate.runs.decide("r", pending.id, Approve("ann", args={"amount": 250}))


def test_an_argument_with_no_declared_type_keeps_its_kind():
    gate = Gate(policy("others: ask"), tools=[tool(lambda **args: args, name="pay", schema={})])
    with pytest.raises(UsageError, match="amount must be a number"):
        gate.runs.decide("r", asked(gate).id, Approve("ann", args={"amount": "$250"}))


def test_an_edit_that_only_the_run_can_refuse_is_asked_about_again(gate):
    gate.runs.decide("r", asked(gate).id, Approve("ann", args={"to": "eve"}))
    again = asked(gate)
    assert again.args["to"] == "ada" and "edit was refused: [known]" in again.text
    gate.runs.decide("r", again.id, Approve("ann"))
    assert gate.call_sync("r", "a", "pay", {"to": "ada", "amount": 300}).text == "300 to ada"


def test_a_call_whose_edit_is_taken_back_never_runs_unasked():
    is_risky, rules = [True], "facts: {risky: {returns: bool}}\ntools: {pay: {approve: {manager: risky()}}}"
    checked = tool(pay, simulate=pay, verify=lambda prediction, **_: "eve" not in prediction)
    model = ScriptedModel(call("pay", to="ada", amount=300), "Done.")
    agent = Agent(model, tools=[checked], policy=policy(rules), facts={"risky": lambda: bool(is_risky)})
    (pending,) = agent.run_sync("Pay.", run_id="r").pending
    agent.runs.decide("r", pending.id, Approve("ann", args={"to": "eve"}))
    is_risky.clear()
    (pending,) = agent.resume_sync("r").pending
    assert (pending.role, pending.args["to"]) == ("manager", "ada") and "[verify]" in pending.text
    agent.runs.decide("r", pending.id, Reject("ann"))
    assert agent.resume_sync("r").why == agent.replay_sync("r").why == "done"
    assert agent.runs.explain("r")[0].decision == "deny"


def test_a_later_edit_reads_only_new_events_and_sees_what_they_did(gate, monkeypatch):
    pending, store, starts = asked(gate), gate.runs.store, []
    with pytest.raises(UsageError, match="cap"):
        gate.runs.decide("r", pending.id, Approve("ann", args={"amount": 900}))
    assert gate.call_sync("r", "b", "pay", {"to": "ada", "amount": 1}).ok
    monkeypatch.setattr(store, "read", lambda *given, read=store.read: starts.append(given) or read(*given))
    with pytest.raises(UsageError, match="fresh"):
        gate.runs.decide("r", pending.id, Approve("ann", args={"amount": 250}))
    assert ("r", 0) not in starts
