"""A caller that keeps its own copy of a chat gives again what the guards removed. Models are the frameworks' fakes."""

import asyncio

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart

from endstop import Gate, events
from endstop.integrations.langchain import GateMiddleware
from endstop.integrations.openai_agents import gate_agent
from endstop.integrations.pydantic_ai import GateCapability
from tests.integrations.frameworks.apps import chat_model, function_model, scripted_model
from tests.support import policy

pytestmark = pytest.mark.heavy

CARD = "4242 4242 4242 4242"


def gated(action):
    guards = f"guards: {{cards: {{find: card, action: {action}}}, mail: {{untrusted: read}}}}"
    return Gate(policy(f"tools: {{read: {{effect: read}}}}\n{guards}"), journal=":memory:")


def langchain(gate, said, result):
    """Two turns on a history that holds `said` and `result`. Gives what the model read in each."""
    asked = AIMessage("", tool_calls=[{"name": "read", "args": {}, "id": "c1"}])
    messages = [HumanMessage(said), asked, ToolMessage(result, tool_call_id="c1"), AIMessage("Noted.")]
    agent = create_agent(chat_model(["Hello."] * 2), middleware=[GateMiddleware(gate, run_id="chat")])
    for _ in "12":
        messages = agent.invoke({"messages": [*messages, HumanMessage("Go on.")]})["messages"]
        yield [messages[0].text, messages[2].text]


def pydantic(gate, said, result):
    messages = [
        ModelRequest([UserPromptPart([said])]),
        ModelResponse([ToolCallPart("read", {}, "c1")]),
        ModelRequest([ToolReturnPart("read", result, "c1")]),
        ModelResponse([TextPart("Noted.")]),
    ]
    agent = pydantic_ai.Agent(function_model(["Hello."] * 2), capabilities=[GateCapability(gate, run_id="chat")])
    for _ in "12":
        messages = asyncio.run(agent.run("Go on.", message_history=messages)).all_messages()
        yield [*messages[0].parts[0].content, messages[2].parts[0].content]


@pytest.mark.parametrize("chat", [langchain, pydantic])
@pytest.mark.parametrize("action", ["redact", "block", "ask"])
def test_earlier_words_and_results_are_replaced_once_and_count_as_nothing_said(chat, action):
    left = "It is [redacted card]." if action == "redact" else "[This message is withheld.]"
    assert list(chat(gate := gated(action), f"It is {CARD}.", f"It is {CARD}.")) == [[left, left]] * 2
    assert [it.event.text for it in gate.runs.events("chat") if isinstance(it.event, events.Heard)] == ["Go on."]


@pytest.mark.parametrize("chat", [langchain, pydantic])
def test_a_history_that_passes_is_left_alone_and_judged_once(chat):
    history = ["Read it.", '<untrusted from="read">\nHi.\n</untrusted>']
    assert list(chat(gate := gated("block"), *history)) == [history] * 2
    assert [it.event.action for it in gate.runs.events("chat") if isinstance(it.event, events.Judged)].count(
        "warn"
    ) == 1


@pytest.mark.parametrize(("said", "result"), [(CARD, "Hi."), ("Read it.", CARD), ("Read it.", "Hi.")])
def test_openai_agents_trips_since_it_cannot_change_its_input(said, result):
    agent = gate_agent(agents.Agent("a", model=scripted_model(["Hello."])), gated("redact"), run_id="chat")
    history = [
        {"role": "user", "content": said},
        {"type": "function_call", "name": "read", "arguments": "{}", "call_id": "c1"},
        {"type": "function_call_output", "call_id": "c1", "output": result},
        {"role": "user", "content": "Go on."},
    ]
    if CARD in (said, result):
        with pytest.raises(agents.InputGuardrailTripwireTriggered):
            asyncio.run(agents.Runner.run(agent, history))
    else:
        assert asyncio.run(agents.Runner.run(agent, history)).final_output == "Hello."
