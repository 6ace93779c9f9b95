"""Rows for the frameworks' adapters: a turn with a read and a write, in the long run.

The framework is given no earlier messages, so that only the gate's history grows.
"""

import asyncio
import os

from benchmarks.scaling import desk
from benchmarks.scaling.desk import CONTEXT, LONG
from benchmarks.scaling.measuring import row
from endstop import Gate

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1")

TOOLS = [desk.look_up, desk.refund]


def gate_of(case):
    return Gate(case.policy, journal=case.journal, name="desk")


def replies(case, asking, answering):
    while True:
        yield from (asking(tool, args, case.calls.key()) for tool, args in case.calls.pair())
        yield answering("Done.")


def turns(case, work):
    """Times `work`, and then checks that the gate allowed its calls."""
    with asyncio.Runner() as runner:
        yield lambda: runner.run(work(case.calls.text()))
    assert not gate_of(case).runs.get(LONG).denials


@row("adapter: langchain")
def langchain(case):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from endstop.integrations.langchain import GateMiddleware

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def asking(name, args, id):
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": id}])

    model = Scripted(messages=replies(case, asking, AIMessage))
    agent = create_agent(model, TOOLS, middleware=[GateMiddleware(gate_of(case), context=CONTEXT)])
    yield from turns(case, lambda text: agent.ainvoke({"messages": [text]}, {"configurable": {"thread_id": LONG}}))


@row("adapter: pydantic-ai")
def pydantic_ai(case):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from endstop.integrations.pydantic_ai import GateCapability

    async def reply(messages, info):
        return ModelResponse([next(parts)])

    parts, capability = replies(case, ToolCallPart, TextPart), GateCapability(gate_of(case), context=CONTEXT)
    agent = Agent(FunctionModel(reply), tools=TOOLS, capabilities=[capability])
    yield from turns(case, lambda text: agent.run(text, conversation_id=LONG))


@row("adapter: openai-agents")
def openai_agents(case):
    from agents import Agent, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from endstop.integrations.openai_agents import gate_agent

    async def turn(text):
        agent.model = ScriptedModel([[next(items)] for _ in range(3)])
        await Runner.run(agent, text)

    items = replies(case, lambda name, args, id: function_call(name, args, call_id=id), assistant_message)
    agent = Agent("desk", tools=list(map(function_tool, TOOLS)))
    gate_agent(agent, gate_of(case), run_id=LONG, context=CONTEXT)
    yield from turns(case, turn)
