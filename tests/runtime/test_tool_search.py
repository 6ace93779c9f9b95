from dataclasses import replace

import pytest

from endstop import Agent, Model, ToolSearch, UsageError, Why, events, tool
from endstop.testing import ScriptedModel, call
from tests.support import policy

NAMED = {"get_weather": "The forecast for a city.", "wire_money": "Sends a payment.", "hand_over": "Calls a person."}
TOOLS = [
    tool(lambda: "done", name=name, description=text, schema={})
    for name, text in [*NAMED.items(), *((f"filler_{n}", f"Reads gauge {n}.") for n in range(100))]
]


class Watched(Model):
    name = "watched"

    def __init__(self, *replies):
        self.script, self.offers = ScriptedModel(*replies), []

    async def complete(self, request):
        self.offers.append([spec.name for spec in request.tools])
        return await self.script.complete(request)


def results(agent):
    return [(e.result.tool, e.result.status) for *_, e in agent.runs.events("r") if isinstance(e, events.Returned)]


def test_of_many_tools_a_model_sees_a_few_and_finds_the_rest_and_the_gate_judges_each_call():
    model = Watched(call("search_tools", query="payments"), [call("wire_money"), call("filler_7")], "No.", "Sunny.")
    agent = Agent(model, tools=TOOLS, policy=policy("tools: {get_weather: {}, filler_7: {}}"))
    assert agent.run_sync("Forecasts, please", run_id="r").why is agent.replay_sync("r").why is Why.DONE
    replace(agent).send_sync("r", "Yes, do.")
    assert model.offers[:2] == [["get_weather", "search_tools"], ["get_weather", "wire_money", "search_tools"]]
    assert model.offers[3] == ["get_weather", "wire_money", "filler_7", "search_tools"]
    assert results(agent) == [("wire_money", "denied"), ("filler_7", "ok")]
    journalled = [list(e.offered) for *_, e in agent.runs.events("r") if isinstance(e, events.Prompted)]
    assert journalled == model.offers


def test_the_number_offered_and_the_tools_that_always_are():
    Agent(model := Watched("No."), tools=TOOLS, tool_search=ToolSearch(3, ["hand_over"])).run_sync("Read gauges")
    Agent(every := Watched("No."), tools=TOOLS, tool_search=False).run_sync("Read gauges")
    assert model.offers == [["hand_over", "filler_0", "filler_1", "filler_2", "search_tools"]]
    assert len(every.offers[0]) == len(TOOLS)


def test_a_search_finds_nothing_outside_its_scope():
    async def confined(run, task):
        inner = run.scope(tools=[each.name for each in TOOLS if each.name != "wire_money"])
        return [(await each.call("search_tools", query="payment")).value for each in (run, inner)]

    found, hidden = Agent(Watched(), tools=TOOLS, pattern=confined).run_sync("Go").value
    assert found == {"wire_money": "Sends a payment."} and hidden.startswith("No tool")


def test_mistakes_are_refused_at_set_up():
    with pytest.raises(UsageError, match="hand_over"):
        Agent(Watched(), tools=TOOLS, tool_search=ToolSearch(always=["hand_ovr"]))
    with pytest.raises(UsageError, match="Rename"):
        Agent(Watched(), tools=[tool(TOOLS[0], name="search_tools")], tool_search=True)
