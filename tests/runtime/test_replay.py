"""Replay is strict, and a deploy strands no run."""

from dataclasses import replace

import pytest

from endstop import (
    Agent,
    Approve,
    Call,
    Diverged,
    Message,
    Options,
    PolicyError,
    Text,
    UsageError,
    events,
    parse_policy,
    tool,
)
from endstop.testing import FunctionModel
from tests import shop as shops
from tests.shop import Script, Shop, refund
from tests.support import POLICIES

SOURCE = (POLICIES / "refunds.yaml").read_text()


def edited(old, new):
    assert old in SOURCE
    return parse_policy(SOURCE.replace(old, new))


def redescribed(shop):
    return [*shop.tools[:2], tool(shop.tools[2].handler.function, description="Pay with care.")]


@pytest.fixture
def shop():
    shop = Shop()
    shop.agent(refund(190), refund(191), refund(192)).run_sync("go", run_id="r")
    return shop


def test_replay_touches_nothing(shop):
    agent, before = shop.agent(), shops.events("r", object)
    assert agent.replay_sync("r").value == agent.resume_sync("r").value == "finished"
    assert (shop.model.asked, shop.paid, shops.events("r", object)) == (0, [190, 191], before)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda shop: {"instructions": "Be brief."}, "Be brief."),
        (lambda shop: {"tools": redescribed(shop)}, "Pay with care."),
        (lambda shop: {"tools": shop.tools[:2]}, "tools on offer"),
        (lambda shop: {"policy": edited("<= 500\n    approve", "<= 300\n    approve")}, r"denied: \[cap\]"),
        (lambda shop: {"policy": edited("<= 500\n    approve", "<= 900\n    approve")}, "not denied"),
        (lambda shop: {"policy": edited("> 200", "> 100")}, "approval of manager"),
        (lambda shop: {"policy": edited("\nprove:", "\nfinish:\n  no: count(refund) == 0\nprove:")}, r"\[no\]"),
    ],
)
def test_replay_shows_what_differs(shop, change, shown):
    with pytest.raises(Diverged, match=shown):
        shop.agent(**change(shop)).replay_sync("r")


def test_a_policy_that_decides_the_same_replays(shop):
    assert shop.agent(policy=edited("> 200", "> 195")).replay_sync("r").why == "done"


def test_resume_refuses_other_tool_calls(shop):
    async def other(run, task):
        await run.ask(task)
        await run.call("find_user", email="eve")

    with pytest.raises(Diverged, match=r"(?s)ada.*eve"):
        shop.agent(pattern=other).resume_sync("r")


def waiting(shop, *replies):
    agent = shop.agent(*replies)
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    return agent


def test_a_waiting_run_survives_a_deploy_which_is_journalled():
    agent = waiting(shop := Shop(), refund(300))
    model = Script(name="newer")
    new = replace(agent, model=model, instructions="Be brief.", tools=redescribed(shop), policy=edited("200", "250"))
    assert new.resume_sync("r").why == new.replay_sync("r").why == "done" and shop.paid == [300]
    assert model.seen[0].text == "Be brief." and shops.events("r", events.Resumed)[0].versions.model == "newer"


def test_a_new_policys_state_is_refolded_from_the_history():
    agent = waiting(shop := Shop(), refund(1), refund(2), refund(300))
    stricter = edited("      cap:", "      twice: count(refund, order_id=args.order_id) < 2\n      cap:")
    replace(agent, policy=stricter).resume_sync("r")
    assert replace(agent, policy=stricter).replay_sync("r").why == "done"
    assert shop.paid == [1, 2] and "[twice]" in shop.model.results[-1]


def test_a_policy_that_cannot_account_for_the_past_is_refused_and_nothing_is_lost():
    agent = waiting(shop := Shop(), refund(300))
    with pytest.raises(PolicyError, match="get_order"):
        replace(agent, policy=edited("total: decimal", "status: str")).resume_sync("r")
    assert agent.resume_sync("r").why == "done" and shop.paid == [300]


@pytest.mark.parametrize(
    ("part", "options"),
    [
        (Text("a"), Options(stop=["END"])),
        (Text("a"), Options(schema={"type": "object", "required": ("name",)})),
        (Text("a", trusted=1), Options()),
        (Call("move", {"to": (1, 2)}, "c"), Options()),
    ],
)
def test_a_prompt_that_is_read_back_in_another_form_has_not_diverged(part, options):
    async def asking(run, task):
        return (await run.ask([Message("assistant", (part,))], options=options)).text

    agent = Agent(FunctionModel(lambda messages: "{}"), pattern=asking)
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == "{}"


def test_one_stop_text_is_not_taken_for_its_letters():
    with pytest.raises(UsageError, match=r"stop=\('END',\)"):
        Options(stop="END")
