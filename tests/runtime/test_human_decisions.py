import asyncio

import pytest

from endstop import Agent, Answer, Approve, Reject, Resolve, Runs, UsageError, events, tool
from endstop.testing import call
from endstop.tools.human_input import ask_user, hand_off
from tests import shop as shops
from tests.shop import Script, Shop, refund, skip_ahead
from tests.support import policy


def decided(shop, decision, *replies, **options):
    pending = shop.agent(*replies, **options).run_sync("go", run_id="r").pending[0]
    Runs("runs.db").decide("r", pending.id, decision)
    return shop.agent(*replies, **options).resume_sync("r")


def test_an_approval_is_for_one_call_once():
    shop = Shop()
    outcome = decided(shop, Approve("ann"), refund(201), refund(201))
    assert shop.paid == [201] and [(each.role, each.args["amount"]) for each in outcome.pending] == [("manager", 201)]


def test_the_model_reads_why_it_was_rejected():
    shop = Shop()
    assert decided(shop, Reject("ann", "Too much."), refund(300)).why == "done"
    assert not shop.paid and "Too much." in shop.model.results[-1]


def test_waiting_holds_no_lock_and_the_rules_are_checked_again():
    shop = Shop()
    decided(shop, Approve("ann"), [refund(300), refund(150), refund(100)])
    assert shop.paid == [150, 100] and "[cap]" in shop.model.results[2]


TWO_ROLES = """
others: allow
tools:
  refund:
    args: {amount: decimal}
    require: {cap: args.amount <= 500}
    approve: {manager: args.amount > 200, finance: total(refund.amount) + args.amount > 350}
"""


def test_a_role_that_has_become_necessary_is_asked():
    shop = Shop()
    outcome = decided(shop, Approve("ann"), [refund(300), refund(100)], policy=policy(TWO_ROLES))
    assert shop.paid == [100] and [each.role for each in outcome.pending] == ["finance"]


@pytest.mark.parametrize("in_process", [True, False])
def test_two_roles_can_need_two_people(in_process):
    shop, options = Shop(), {"on_pending": lambda pending: Approve("ann")} if in_process else {}
    agent = shop.agent(refund(400), policy=policy(TWO_ROLES), distinct_approvers=True, **options)
    pending = agent.run_sync("go", run_id="r").pending
    if in_process:
        assert not shop.paid and "two roles" in shop.model.results[-1]
        return
    agent.runs.decide("r", pending[0].id, Approve("ann"))
    with pytest.raises(UsageError, match="another person"):
        agent.runs.decide("r", pending[1].id, Approve("Ann "))
    agent.runs.decide("r", pending[1].id, Approve("bob"))
    assert agent.resume_sync("r").why == "done" and shop.paid == [400]


def test_one_rejection_withdraws_the_other_request():
    outcome = decided(shop := Shop(), Reject("ann"), refund(400), policy=policy(TWO_ROLES))
    assert (outcome.why, outcome.pending, shop.paid) == ("done", (), [])


def test_an_edited_call_runs_and_the_model_is_told():
    outcome = decided(shop := Shop(), Approve("ann", args={"amount": 250}), refund(300))
    assert outcome.why == "done" and shop.paid == [250] and shop.agent(refund(300)).replay_sync("r").why == "done"
    assert "manager changed the arguments" in shops.events("r", events.Returned)[-1].result.text


def test_a_mistyped_edit_decides_nothing_even_if_the_tool_takes_any_name():
    paid = []
    pay = tool(lambda **args: paid.append(args["amount"]), name="refund", schema={"type": "object"})
    agent = Shop().agent(refund(300), tools=[pay], policy=policy(TWO_ROLES))
    (pending,) = agent.run_sync("go", run_id="r").pending
    with pytest.raises(UsageError, match="Did you mean 'amount'"):
        agent.runs.decide("r", pending.id, Approve("ann", args={"amout": 250}))
    agent.runs.decide("r", pending.id, Approve("ann", args={"amount": 250}))
    assert agent.resume_sync("r").why == "done" and paid == [250]


def test_an_argument_that_was_left_at_its_default_can_be_edited():
    def pay(amount: float, to: str = "card") -> str:
        return to

    options = {"tools": [tool(pay, name="refund")], "policy": policy(TWO_ROLES)}
    decided(Shop(), Approve("ann", args={"to": "cash"}), call("refund", amount=300), **options)
    assert shops.events("r", events.Returned)[-1].result.value == "cash"


def test_an_edit_voids_the_other_approvals():
    shop = Shop()
    agent = shop.agent(refund(400), policy=policy(TWO_ROLES))
    manager, finance = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", finance.id, Approve("fay"))
    agent.runs.decide("r", manager.id, Approve("ann", args={"amount": 450}))
    assert [(each.role, each.args["amount"]) for each in agent.resume_sync("r").pending] == [("finance", 450)]
    assert not shop.paid


@pytest.mark.parametrize("approved_in_time", [True, False])
def test_an_approval_expires(monkeypatch, approved_in_time):
    shop = Shop()
    agent = shop.agent(refund(300), approval_seconds=60)
    (pending,) = agent.run_sync("go", run_id="r").pending
    if approved_in_time:
        agent.runs.decide("r", pending.id, Approve("ann"))
    skip_ahead(monkeypatch, 61)
    with pytest.raises(UsageError):
        agent.runs.decide("r", pending.id, Approve("bob"))
    assert agent.resume_sync("r").why == "done" and not shop.paid and "expired" in shop.model.results[-1]


def test_a_decision_must_fit_and_the_first_stands():
    agent = Shop().agent(refund(300))
    id = agent.run_sync("go", run_id="r").pending[0].id
    for wrong in (("nope", Approve("ann")), (id, Resolve(True)), (id, Approve(" ")), (id, True)):
        with pytest.raises(UsageError):
            agent.runs.decide("r", *wrong)
    agent.runs.decide("r", id, Reject("ann"))
    with pytest.raises(UsageError, match="nothing undecided"):
        agent.runs.decide("r", id, Approve("bob"))


@pytest.mark.parametrize(("decision", "why"), [(Approve("ann"), "done"), (None, "awaiting_approval")])
def test_on_pending_may_decide(decision, why):
    seen = []
    outcome = Shop().agent(refund(300), on_pending=lambda pending: seen.append(pending.tool) or decision).run_sync("go")
    assert (outcome.why, seen) == (why, ["refund"])


def test_a_new_message_does_not_drop_what_a_person_was_asked():
    shop = Shop()
    agent = shop.agent(refund(300))
    id = agent.run_sync("go", run_id="r").pending[0].id
    assert agent.send_sync("r", "Hello?").pending[0].id == id
    agent.runs.cancel("r")
    with pytest.raises(UsageError):
        agent.runs.decide("r", id, Approve("ann"))
    assert (
        agent.send_sync("r", "Never mind.").why == "done" and not shop.paid and "ended before" in shop.model.results[-1]
    )


def test_cancelling_sees_the_write_through_and_starts_no_other():
    shop = Shop()
    agent = shop.agent([refund(1), refund(2)])

    async def cancel():
        agent.runs.cancel("r", by="ann")

    shop.after_paying = cancel
    outcome = agent.run_sync("go", run_id="r")
    assert (outcome.why, outcome.pending, shop.paid) == ("cancelled", (), [1]) and agent.resume_sync(
        "r"
    ).why == "cancelled"


def test_cancelling_reaches_a_hanging_read(monkeypatch):
    monkeypatch.setattr("endstop.runtime.turns.runner.POLL_SECONDS", 0.01)

    @tool(effect="read")
    async def hang() -> None:
        Runs("runs.db").cancel("r")
        await asyncio.Event().wait()

    assert Agent(Script(call("hang")), tools=[hang], journal="runs.db").run_sync("go", run_id="r").why == "cancelled"


def test_a_model_can_ask_the_user_and_hand_off():
    model = Script(call("ask_user", question="Which order?"), call("hand_off", reason="Fraud."))
    agent = Agent(model, tools=[ask_user, hand_off], journal="runs.db")
    (pending,) = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", pending.id, Answer("Order 17."))
    outcome = agent.resume_sync("r")
    assert (outcome.why, outcome.detail, model.results) == ("handed_off", "Fraud.", ["Order 17."])
    assert agent.replay_sync("r").why == "handed_off" and agent.send_sync("r", "Thanks.").why == "done"


def test_an_observer_can_decide_the_moment_it_is_told():
    def decide(event):
        if isinstance(event, events.Awaiting):
            Runs("runs.db").decide("r", event.pending, Approve("ann"))

    shop = Shop()
    assert shop.agent(refund(300)).run_sync("go", run_id="r", on_event=decide).why == "done" and shop.paid == [300]
