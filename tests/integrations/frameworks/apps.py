"""One small application, built on each framework with that framework's own fake model.

A reply of the model is text, or a list of calls. Building an application again, with a new `Gate`, is a restart.
"""

import asyncio
import functools
import inspect
import json
import secrets
import sqlite3
from dataclasses import dataclass
from typing import Any

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from endstop import Waiting
from endstop.integrations.langchain import GateMiddleware
from endstop.integrations.openai_agents import gate_agent
from endstop.integrations.pydantic_ai import GateCapability

agents.set_tracing_disabled(True)


def call(tool, id=None, **args):
    return tool, args, id or f"call_{secrets.token_hex(4)}"


@dataclass
class Ending:
    """`results` are what the model was told of its calls. `saved` is what a pause leaves to resume from."""

    results: list[str]
    answer: Any = None
    saved: Any = None


class App:
    """`asks` turns on the framework's own approval for every tool, and `options` go to the adapter."""

    def __init__(self, style, tools, replies, gate=None, *, asks=False, run_id="chat", **options):
        self.is_async, self.run_id = style == "async", run_id
        self.build([self._styled(tool) for tool in tools], replies, gate, asks, options)

    def _styled(self, function):
        if not (self.is_async and inspect.isfunction(function)):
            return function

        @functools.wraps(function)
        async def awaited(*args, **kwargs):
            return await asyncio.to_thread(function, *args, **kwargs)

        return awaited

    def _either(self, blocking, awaitable, *args, **kwargs):
        return asyncio.run(awaitable(*args, **kwargs)) if self.is_async else blocking(*args, **kwargs)

    def recover(self):
        """Go on after a crash. With no checkpoint, that is to start again."""
        return self.start()


class FakeChat(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


class Saver(SqliteSaver):
    async def aget_tuple(self, *args):
        return self.get_tuple(*args)

    async def aput(self, *args, **kwargs):
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args, **kwargs):
        return self.put_writes(*args, **kwargs)


def chat_model(replies):
    def message(reply):
        if isinstance(reply, str):
            return AIMessage(reply)
        return AIMessage("", tool_calls=[{"name": tool, "args": args, "id": id} for tool, args, id in reply])

    return FakeChat(messages=map(message, replies))


class LangChain(App):
    def build(self, tools, replies, gate, asks, options):
        self.asks, self.db = asks, sqlite3.connect("checkpoints.db", check_same_thread=False)
        self.db.execute("pragma synchronous = off")
        middleware = [HumanInTheLoopMiddleware({tool.__name__: True for tool in tools})] if asks else []
        middleware += [GateMiddleware(gate, **options)] if gate else []
        saver = Saver(self.db) if self.run_id else None
        self.agent = create_agent(chat_model(replies), tools, middleware=middleware, checkpointer=saver)

    def start(self, text="Refund me."):
        return self._run({"messages": [("user", text)]})

    def recover(self):
        return self._run(None)

    def resume(self, saved, *, approve=False):
        """Each worker sees the checkpoint as it was at the pause, as two do that read it at the same time."""
        snapshot, interrupts = saved
        snapshot.backup(self.db)
        yes = {"decisions": [{"type": "approve"}]}
        return self._run(Command(resume={each.id: yes for each in interrupts}) if approve else None)

    def _run(self, given):
        options = {"config": {"configurable": {"thread_id": self.run_id}}, "durability": "sync"} if self.run_id else {}
        state = self._either(self.agent.invoke, self.agent.ainvoke, given, **options)
        results = [str(message.text) for message in state["messages"] if message.type == "tool"]
        if "__interrupt__" not in state:
            return Ending(results, state["messages"][-1].text)
        self.db.backup(snapshot := sqlite3.connect(":memory:"))
        return Ending(results, saved=(snapshot, state["__interrupt__"]))


def function_model(replies):
    left = iter(replies)

    async def respond(messages, info):
        reply = next(left)
        return ModelResponse([TextPart(reply)] if isinstance(reply, str) else [ToolCallPart(*each) for each in reply])

    return FunctionModel(respond)


class PydanticAI(App):
    def build(self, tools, replies, gate, asks, options):
        self.agent = pydantic_ai.Agent(
            function_model(replies),
            tools=[pydantic_ai.Tool(it, requires_approval=asks) if inspect.isfunction(it) else it for it in tools],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[GateCapability(gate, **options)] if gate else [],
        )

    def start(self):
        return self._run("Refund me.")

    def resume(self, saved, *, approve=False):
        """Pydantic AI has one way to make a call again, which is to approve it."""
        history, requests = saved
        messages = ModelMessagesTypeAdapter.validate_json(history)
        return self._run(message_history=messages, deferred_tool_results=requests.build_results(approve_all=True))

    def _run(self, *args, **kwargs):
        result = self._either(self.agent.run_sync, self.agent.run, *args, conversation_id=self.run_id, **kwargs)
        parts = [part for message in result.all_messages() for part in message.parts]
        results = [part.model_response_str(wrap_if_error=False) for part in parts if part.part_kind == "tool-return"]
        if isinstance(result.output, str):
            return Ending(results, result.output)
        return Ending(results, saved=(result.all_messages_json(), result.output))


def scripted_model(replies):
    def items(reply):
        if isinstance(reply, str):
            return [assistant_message(reply)]
        return [function_call(tool, json.dumps(args), call_id=id) for tool, args, id in reply]

    return ScriptedModel(map(items, replies))


class OpenAIAgents(App):
    def build(self, tools, replies, gate, asks, options):
        tools = [agents.function_tool(it, needs_approval=asks) if inspect.isfunction(it) else it for it in tools]
        self.agent = agents.Agent("support", model=scripted_model(replies), tools=tools)
        if gate:
            gate_agent(self.agent, gate, run_id=lambda ctx: ctx.context["chat"], **options)

    def start(self):
        return self._run("Refund me.", context={"chat": self.run_id})

    def resume(self, saved, *, approve=False):
        """The SDK too makes a call again only if it is approved. It cannot pause that call a second time."""
        state = asyncio.run(agents.RunState.from_string(self.agent, saved))
        for each in state.get_interruptions():
            state.approve(each)
        try:
            return self._run(state)
        except Waiting:
            return Ending([], saved=saved)

    def _run(self, *args, **kwargs):
        result = self._either(agents.Runner.run_sync, agents.Runner.run, self.agent, *args, **kwargs)
        results = [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]
        return Ending(results, result.final_output, result.to_state().to_string() if result.interruptions else None)
