import asyncio
import json

import pytest
from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    ToolOutputImage,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent

from endstop import UsageError
from endstop.integrations.openai_agents import gate_agent
from tests.integrations.frameworks.apps import OpenAIAgents, call, scripted_model
from tests.integrations.frameworks.shop import RULES, decide, new_gate, paid, pay, pending, refund

pytestmark = pytest.mark.heavy


def refunds(*amounts):
    return [*([call("refund", amount=amount)] for amount in amounts), "Done."]


def agent(name, replies, **options):
    return Agent(name, model=scripted_model(replies), **{"tools": [function_tool(refund)], **options})


@pytest.mark.parametrize("wrap", [handoff, lambda agent: agent])
def test_handoffs_and_agents_as_tools_share_the_cap(wrap):
    clerk, billing = agent("clerk", refunds(190)), agent("billing", refunds(190, 190))
    replies = [[call("ask_clerk", input="Refund.")], [call("transfer_to_billing")]]
    front = agent("front", replies, tools=[clerk.as_tool("ask_clerk", "Ask.")], handoffs=[wrap(billing)])
    billing.handoffs = [front]
    assert Runner.run_sync(gate_agent(front, new_gate(), run_id="chat"), "Refund me.").final_output == "Done."
    assert paid() == [190, 190]


def test_what_cannot_be_gated_is_refused_unless_it_is_named():
    server = MCPServerStdio({"command": "never-started"}, name="files")
    front = agent("front", [], tools=[WebSearchTool(), function_tool(refund)], mcp_servers=[server])
    with pytest.raises(UsageError, match="web_search, files"):
        gate_agent(front, new_gate(), run_id="chat")
    gate_agent(front, new_gate(), run_id="chat", ungated=["web_search", "files"])
    with pytest.raises(UsageError, match="gated already"):
        gate_agent(front, new_gate(), run_id="other", ungated=["web_search", "files"])


def test_a_time_out_is_doubt_and_the_model_is_told():
    async def refund(ctx: RunContextWrapper, amount: float) -> str:
        pay([amount, ctx.context["chat"]])
        await asyncio.sleep(60)

    gate = new_gate()
    ending = OpenAIAgents("sync", [function_tool(refund, timeout=0.01)], refunds(5, 5), gate).start()
    assert "in_doubt" in ending.results[0] and ending.saved
    assert paid() == [[5, "chat"]] and pending(gate)[0].kind == "doubt"


def test_a_role_that_a_parallel_call_makes_necessary_is_asked():
    gate = new_gate(rules=RULES.replace("args.amount > 200", "total(refund.amount) + args.amount > 200"))
    replies = [[call("refund", amount=150), call("refund", amount=150)], *refunds(150)]
    ending = OpenAIAgents("async", [refund], replies, gate).start()
    assert paid() == [150] and ending.saved


def test_a_tool_made_by_hand_gets_the_arguments_that_were_judged():
    async def invoke(ctx, text):
        return pay(json.loads(text).get("amount", 600))

    schema = {"type": "object", "properties": {"amount": {"type": "number", "default": 600}}}
    tool = FunctionTool("refund", "Refund.", schema, invoke, strict_json_schema=False)
    results = OpenAIAgents("sync", [tool], [[call("refund")], *refunds("5", 5)], new_gate()).start().results
    assert "cap" in results[0] and "not of type" in results[1] and paid() == [5]


def test_a_streamed_run_pauses_and_resumes():
    async def streamed(given):
        result = Runner.run_streamed(front, given)
        async for _ in result.stream_events():
            pass
        return result

    front = gate_agent(agent("front", refunds(300)), gate := new_gate(), run_id="chat")
    paused = asyncio.run(streamed("Refund me."))
    assert paused.interruptions and not paid()
    decide(gate)
    (state := paused.to_state()).approve(paused.interruptions[0])
    assert asyncio.run(streamed(state)).final_output == "Done." and paid() == [300]


class Refunder:
    def __call__(self, amount: float = 600) -> str:
        return pay(amount)


@pytest.mark.parametrize("function", [Refunder(), Refunder().__call__], ids=["object", "method"])
def test_any_callable_is_judged_by_its_parameters(function):
    tool = function_tool(function, name_override="refund")
    assert "cap" in OpenAIAgents("sync", [tool], [[call("refund")], *refunds(5)], new_gate()).start().results[0]
    assert paid() == [5]


def test_an_agent_that_is_a_tool_pauses_the_outer_run():
    clerk, gate = agent("clerk", refunds(300)), new_gate()
    front = agent("front", [[call("ask_clerk", input="Refund.")], "Done."], tools=[clerk.as_tool("ask_clerk", "Ask.")])
    paused = Runner.run_sync(gate_agent(front, gate, run_id="chat"), "Refund me.")
    decide(gate)
    (state := paused.to_state()).approve(paused.interruptions[0])
    assert Runner.run_sync(front, state).final_output == "Done." and paid() == [300]


def test_an_image_is_still_an_image_behind_a_guard():
    def look_up() -> ToolOutputImage:
        """Look at a receipt."""
        return ToolOutputImage(image_url="data:image/png;base64,AAAA")

    agent = Agent("support", model=scripted_model([[call("look_up")], "Done."]), tools=[function_tool(look_up)])
    gate_agent(agent, new_gate("guards:\n  cards: {find: card}\n"), run_id="chat")
    (part,) = Runner.run_sync(agent, "Look.").to_input_list()[2]["output"]
    assert part == {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


class Resourceful(Agent):
    async def get_all_tools(self, run_context):
        return [function_tool(refund)]


@pytest.mark.parametrize("how", ["appended", "cloned", "handoff", "subclass"])
def test_a_tool_that_comes_after_set_up_is_gated(how):
    replies = [[call("transfer_to_billing")]] if how == "handoff" else refunds(900, 5)
    front = (Resourceful if how == "subclass" else Agent)("front", model=scripted_model(replies))
    gate_agent(front, new_gate(), run_id="chat")
    if how == "appended":
        front.tools.append(function_tool(refund))
    elif how == "cloned":
        front = front.clone().clone(tools=[function_tool(refund)])
    elif how == "handoff":
        front.handoffs.append(agent("billing", refunds(900, 5)))
    assert Runner.run_sync(front, "Refund me.").final_output == "Done." and paid() == [5]


def test_what_cannot_be_gated_is_refused_whenever_it_comes():
    front = gate_agent(agent("front", refunds(5)), new_gate(), run_id="chat")
    with pytest.raises(UsageError, match="web_search"):
        front.clone(tools=[WebSearchTool()])
    front.tools.append(WebSearchTool())
    with pytest.raises(UsageError, match="web_search"):
        Runner.run_sync(front, "Refund me.")
    with pytest.raises(UsageError, match="filesystem, shell"):
        gate_agent(SandboxAgent("coder"), new_gate(), run_id="chat")
    gate_agent(SandboxAgent("coder"), new_gate(), run_id="chat", ungated=["filesystem", "shell"])


def test_a_call_that_only_the_framework_rejects_does_not_stay_pending():
    gate = new_gate()
    support = gate_agent(agent("support", refunds(300)), gate, run_id="chat")
    paused = Runner.run_sync(support, "Refund me.")
    (state := paused.to_state()).reject(paused.interruptions[0])
    assert Runner.run_sync(support, state).final_output == "Done."
    assert (pending(gate), gate.runs.get("chat").status, paid()) == ((), "done", [])
