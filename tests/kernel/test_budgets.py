import asyncio

import pytest

from endstop import Agent, Approve, Budget, Model, Price, Usage, UsageError, tool
from endstop.core.messages import assistant
from endstop.core.model import ModelError, Reply
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.shop import Shop, refund, skip_ahead


class Greedy(Model):
    """Uses every token that it is allowed."""

    name, price, max_tokens = "greedy", Price(1000, 2000), 100

    async def complete(self, request):
        await asyncio.sleep(0.001)
        return Reply(
            assistant("more"),
            usage=Usage(steps=0, input_tokens=request.messages.tokens, output_tokens=request.options.max_tokens or 100),
        )


async def fan_out(run, task):
    return len(await run.gather(*(run.ask(str(n)) for n in range(30))))


@pytest.mark.parametrize(("name", "limit"), [("steps", 7), ("tokens", 750), ("cost", 1.5)])
def test_parallel_calls_never_overspend_and_a_larger_budget_keeps_the_work(name, limit):
    agent = Agent(Greedy(), pattern=fan_out, budget=Budget(**{name: limit}), journal="runs.db")
    first = agent.run_sync("go", run_id="r")
    assert first.why == f"budget_{name}" and 0.8 * limit <= getattr(first.usage, name) <= limit
    assert agent.resume_sync("r").usage.steps == first.usage.steps
    last = agent.resume_sync("r", budget=Budget())
    assert (last.value, last.usage.steps) == (30, 30)


def test_failures_that_are_billed_cannot_be_retried_past_the_budget():
    class Broken(Greedy):
        async def complete(self, request):
            raise ModelError("cut", retry=True, wait=0, usage=(await super().complete(request)).usage)

    outcome = Agent(Broken(), budget=Budget(tokens=250), journal="runs.db").run_sync("go")
    assert outcome.why == "budget_tokens" and 200 < outcome.usage.tokens <= 250


def test_the_prompts_of_a_races_losers_are_charged():
    async def model(messages):
        await (asyncio.Event().wait() if messages[-1].text != "quick" else asyncio.sleep(0.01))
        return "ok"

    async def racing(run, task):
        return (await run.race(run.ask("quick"), run.ask("slow " * 600))).text

    assert Agent(FunctionModel(model), pattern=racing, journal="runs.db").run_sync("go").usage.input_tokens > 1000


def test_a_granted_budget_outlasts_a_pause():
    shop = Shop()
    agent = shop.agent(refund(300), refund(1), budget=Budget(steps=2))
    agent.run_sync("go", run_id="r")
    agent.runs.decide("r", agent.resume_sync("r", budget=Budget(steps=9)).pending[0].id, Approve("ann"))
    assert agent.resume_sync("r").why == "done" and shop.paid == [300, 1]


def test_calls_are_limited_for_each_tool_and_denials_are_free():
    shop = Shop()
    agent = shop.agent([refund(1), refund(2), refund(900)], refund(3), budget=Budget(calls={"refund": 2}))
    assert agent.run_sync("go").why == "budget_calls" and shop.paid == [1, 2] and "cap" in shop.model.results[-1]


def test_seconds_cut_a_hanging_model():
    agent = Agent(FunctionModel(lambda _: asyncio.Event().wait()), budget=Budget(seconds=0.05), journal="runs.db")
    assert agent.run_sync("go").why == "budget_seconds"


def test_seconds_never_cut_a_write(monkeypatch):
    shop = Shop()

    async def take_long():
        skip_ahead(monkeypatch, 100)

    shop.after_paying = take_long
    outcome = shop.agent(refund(1), refund(2), budget=Budget(seconds=60)).run_sync("go")
    assert outcome.why == "budget_seconds" and shop.paid == [1] and not outcome.pending


def test_waiting_for_a_person_costs_no_seconds(monkeypatch):
    agent = Shop().agent(refund(300), budget=Budget(seconds=60))
    pending = agent.run_sync("go", run_id="r").pending[0]
    skip_ahead(monkeypatch, 3 * 86400)
    agent.runs.decide("r", pending.id, Approve("ann"))
    assert agent.resume_sync("r").why == "done"


@pytest.mark.parametrize(
    ("budget", "hint"),
    [
        ({"cost": 1}, "price"),
        ({"calls": {"refnd": 1}}, "'refund'"),
        ({"steps": -1}, "from 0"),
        ({"tokens": "9"}, "number"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(budget, hint):
    with pytest.raises(UsageError, match=hint):
        Shop().agent(budget=Budget(**budget))


@pytest.mark.parametrize(("text", "why"), [("1234567890" * 150, "budget_tokens"), ("plain text" * 150, "done")])
def test_figures_are_reserved_at_a_token_each_and_prose_is_not(text, why):
    @tool(effect="read")
    def read() -> str:
        return text

    assert Agent(ScriptedModel(call("read"), "ok"), tools=[read], budget=Budget(tokens=1200)).run_sync("go").why == why
