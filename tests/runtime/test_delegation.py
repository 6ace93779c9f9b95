from dataclasses import dataclass

import pytest

from endstop import Agent, Approve, Budget, UsageError, tool
from endstop.testing import call
from tests.shop import Script, Shop, refund
from tests.support import policy

RULES = policy("""
others: allow
tools:
  refund:
    args: {amount: decimal}
    require: {who: actor == "clerk", cap: total(refund.amount) + args.amount <= 500}
    approve: {manager: args.amount > 200}
""")
DELEGATE = call("clerk", task="Refund it.")


def team(shop, inner, outer, *, extra=(), budget=None, **options):
    clerk = Agent(inner, name="clerk", tools=shop.tools, instructions="You refund.", **options)
    tools = [clerk.as_tool("Handles refunds."), *extra]
    return Agent(outer, tools=tools, policy=RULES, journal="runs.db", budget=budget or Budget())


def test_an_inner_agent_waits_resumes_and_is_counted_above():
    shop, inner, outer = Shop(), Script(refund(100), refund(300), "Paid."), Script(DELEGATE)
    agent = team(shop, inner, outer)
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    outcome = agent.resume_sync("r")
    assert (outcome.why, outcome.usage.steps, shop.paid, outer.results) == ("done", 5, [100, 300], ["Paid."])
    assert [m.text for m in inner.seen[:2]] == ["You refund.", "Refund it."] and agent.replay_sync("r").why == "done"


def test_the_caller_cannot_reach_the_inner_agents_tools():
    shop, outer = Shop(), Script(refund(5))
    team(shop, Script(), outer).run_sync("go")
    assert not shop.paid and "no tool 'refund'" in outer.results[0]


def test_the_inner_agent_cannot_reach_the_callers_tools():
    inner = Script(call("wipe"))
    team(Shop(), inner, Script(DELEGATE), extra=[tool(lambda: 1, name="wipe")]).run_sync("go")
    assert "no tool 'wipe'" in inner.results[0]


def test_a_tool_that_the_caller_narrowed_away_stays_away():
    async def narrow(run, task):
        return (await run.scope(tools=["clerk"]).call("clerk", task=task)).text

    shop = Shop()
    clerk = Agent(Script(refund(5)), name="clerk", tools=shop.tools).as_tool("Refunds.")
    Agent(Script(), tools=[clerk, *shop.tools], pattern=narrow, journal="runs.db").run_sync("go")
    assert not shop.paid


def test_each_budget_binds():
    many = [refund(n) for n in range(1, 9)]
    shop, outer = Shop(), Script(DELEGATE)
    clerk = Agent(Script(*many), name="clerk", tools=shop.tools, budget=Budget(steps=2)).as_tool("Refunds.")
    assert Agent(outer, tools=[clerk], journal="runs.db").run_sync("go").why == "done"
    assert shop.paid == [1, 2] and "2 steps" in outer.results[0]
    assert team(Shop(), Script(*many), Script(DELEGATE), budget=Budget(steps=3)).run_sync("go").why == "budget_steps"


@dataclass
class Receipt:
    amount: int


def test_an_inner_output_type_is_kept():
    outer = Script(DELEGATE)
    team(Shop(), Script("five", '{"amount": 5}'), outer, output=Receipt).run_sync("go")
    assert outer.results == ['{"amount":5}']


def test_an_inner_agent_does_not_silently_lose_its_own_policy():
    with pytest.raises(UsageError, match="lose its own policy"):
        team(Shop(), Script(), Script(), policy=policy("others: deny"))


def test_a_failed_inner_agent_does_not_pass_for_nothing_happened():
    shop, outer = Shop(), Script(DELEGATE)
    clerk = Agent(Script(refund(1)), name="clerk", tools=shop.tools, budget=Budget(steps=1)).as_tool("Refunds.")
    Agent(outer, tools=[clerk], journal="runs.db").run_sync("go")
    assert 'which stand: refund({"order_id":"A","amount":1})' in outer.results[0]


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("{}", "effect: read"),
        ("{effect: read, require: {twice: count(clerk) < 2}}", "Budget"),
        ("{effect: read, require: {twice: used < 2}, after: used += 1}", "Budget"),
    ],
)
def test_a_limit_that_an_inner_agent_could_slip_past_is_refused(entry, hint):
    tools = [Agent(Script(), name="clerk").as_tool("Refunds.")]
    with pytest.raises(UsageError, match=hint):
        Agent(Script(), tools=tools, policy=policy(f"state: {{used: int = 0}}\ntools:\n  clerk: {entry}"))


def test_a_budget_limits_parallel_calls_of_an_inner_agent():
    shop = Shop()
    tools = [Agent(Script(refund(1)), name="clerk", tools=shop.tools).as_tool("Refunds.")]
    agent = Agent(Script([DELEGATE] * 3), tools=tools, budget=Budget(calls={"clerk": 2}))
    assert agent.run_sync("go").why == "budget_calls" and shop.paid == [1, 1]
