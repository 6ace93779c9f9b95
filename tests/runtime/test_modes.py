"""Shadow mode, dry runs and forks."""

import time
from dataclasses import replace

import pytest

from endstop import Approve, Budget, Reject, UsageError, events
from endstop.core.effects import Question
from endstop.testing import FunctionModel, call
from tests import shop as shops
from tests.runtime.test_shared import ADA, RULES
from tests.shop import SIGN_IN, Script, Shop, refund


def shadowed():
    return [(each.decision, each.rules) for each in shops.events("r", events.Shadowed)]


def test_shadow_mode_records_and_does_not_enforce():
    shop = Shop()
    agent = shop.agent(call("get_order", order_id="B"), refund(300), refund(250), "Done.", refund(1), mode="shadow")
    assert agent.run_sync("go", run_id="r").why == agent.replay_sync("r").why == "done" and shop.paid == [300, 250]
    assert shadowed() == [("deny", ("own-order",)), ("ask", ("manager",)), ("deny", ("cap",))]
    replace(agent, mode="enforce").send_sync("r", "More.")
    assert shop.paid == [300, 250] and "[cap]" in shop.model.results[-1]


def test_an_enforced_run_cannot_be_loosened():
    agent = Shop().agent(refund(300))
    agent.run_sync("go", run_id="r")
    assert replace(agent, mode="shadow").resume_sync("r").why == "awaiting_approval"
    with pytest.raises(UsageError, match="Fork it"):
        replace(agent, mode="dry_run").resume_sync("r")


def test_a_dry_run_writes_nothing_but_its_rules_move():
    shop = Shop(simulate=lambda order_id, amount: f"would pay {amount}")
    agent = shop.agent(refund(300), refund(250), "Done.", refund(1), mode="dry_run")
    assert agent.run_sync("go", run_id="r").why == "done" and shadowed() == [("ask", ("manager",))]
    assert "would pay 300" in shop.model.results[2] and "[cap]" in shop.model.results[3]
    assert replace(agent, mode="enforce").send_sync("r", "More.").why == "done" and not shop.paid


def test_a_dry_run_reads_shared_state_and_leaves_it_alone():
    shop = Shop()
    shop.agent(refund(50), policy=RULES).run_sync("go", context=ADA)
    shop.agent(refund(40), refund(30), policy=RULES, mode="dry_run").run_sync("go", context=ADA)
    assert "dry run" in shop.model.results[2] and "[cap]" in shop.model.results[3]
    shop.agent(refund(50), policy=RULES).run_sync("go", context=ADA)
    assert shop.paid == [50, 50]


@pytest.fixture
def recorded():
    shop = Shop()
    agent = shop.agent(refund(190), refund(300))
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    return shop, agent


@pytest.mark.parametrize("step", range(5))
def test_a_fork_from_any_step_tries_another_model_and_writes_nothing(recorded, step):
    shop, agent = recorded
    before, model = shops.events("r", object), Script(*SIGN_IN, refund(7), refund(8))
    other = replace(agent, model=model, instructions="Be brief.")
    outcome = other.fork_sync("r", step=step, new_id="f")
    assert (outcome.why, model.asked, shop.paid) == ("done", 5 - step, [190]) and model.seen[0].text == "Be brief."
    assert shops.events("r", object) == before and other.replay_sync("f").why == "done"
    assert not any(each.problem for each in agent.runs.verify())


def test_a_fork_that_writes_inherits_the_state_and_no_approval(recorded):
    shop, agent = recorded
    assert [each.role for each in agent.fork_sync("r", writes=True).pending] == ["manager"] and shop.paid == [190]
    replace(agent, model=(model := Script(*[0] * 3, refund(400)))).fork_sync("r", step=3, writes=True)
    assert "[cap]" in model.results[-1]


def reviewed_agent(shop, decision):
    async def planning(run, task):
        await run.ask(task)
        refusal = await run.review([Question("Go on with this plan?", "manager")])
        await run.ask(task)
        return refusal or "approved"

    agent = replace(shop.agent(), model=FunctionModel(lambda messages: "A plan."), pattern=planning)
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, decision)
    assert agent.resume_sync("r").why == "done"
    return agent


def test_a_fork_that_writes_cannot_use_an_approved_review_again():
    agent = reviewed_agent(Shop(), Approve(by="kim"))
    assert agent.fork_sync("r", step=1, new_id="dry").value == "approved"
    for source in ("r", "dry"):
        with pytest.raises(UsageError, match="approval of manager"):
            agent.fork_sync(source, step=1, writes=True)
    assert agent.fork_sync("r", step=0, writes=True).why == "awaiting_approval"
    assert agent.fork_sync("r", text="Again.", writes=True).why == "awaiting_approval"


def test_a_fork_that_writes_keeps_a_rejected_review():
    agent = reviewed_agent(Shop(), Reject(by="kim", reason="Too dear."))
    assert "Too dear." in agent.fork_sync("r", step=1, writes=True).value


def test_a_fork_is_not_charged_for_the_time_since_its_source_ran(recorded, monkeypatch):
    _, agent = recorded
    clock = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: clock() + 86_400 * 10**9)
    outcome = replace(agent, budget=Budget(seconds=3600)).fork_sync("r", step=1)
    assert outcome.why == "done" and outcome.usage.seconds < 3600


def test_a_fork_can_change_the_task(recorded):
    shop, agent = recorded
    agent.fork_sync("r", step=0, text="Something else.")
    assert [message.text for message in shop.model.seen if message.role == "user"] == ["Something else."]
    with pytest.raises(UsageError, match="0 to 4"):
        agent.fork_sync("r", step=9)
