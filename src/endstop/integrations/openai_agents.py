"""A `Gate` in front of the function tools of an OpenAI Agents SDK agent."""

import copy
import inspect
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import UsageError, missing_extra
from endstop.core.events import ROOT_ACTOR
from endstop.core.outcome import Why
from endstop.integrations.adapter_base import Call, Context, Name, Relay, inside, schema_binder
from endstop.integrations.history import Earlier
from endstop.runtime.gate import Gate, Waiting
from endstop.tools.arguments import Binder, Binding, plain

try:
    from agents import (
        Agent,
        AgentsException,
        FunctionTool,
        GuardrailFunctionOutput,
        InputGuardrail,
        ItemHelpers,
        OutputGuardrail,
        RunContextWrapper,
    )
    from agents.function_schema import function_schema
    from agents.tool import invoke_function_tool, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from agents.util._approvals import evaluate_function_tool_approval
except ImportError as error:
    raise missing_extra("openai-agents", "The OpenAI Agents adapter") from error

__all__ = ["gate_agent"]

A = TypeVar("A", bound=Agent[Any])

_GUARDRAIL = "endstop"
# These are set on the SDK's own objects.
_RELAY, _REPLY, _RESUMED, _HELD = "_endstop_relay", "_endstop_reply", "_endstop_resumed", "_endstop_held"


class _StillWaiting(Waiting, AgentsException):
    """Ends a resumed run, whose saved state can be resumed again. The SDK wraps any exception that is not its own."""


def gate_agent(
    agent: A,
    gate: Gate,
    *,
    run_id: Name,
    context: Context | None = None,
    actor: Name = ROOT_ACTOR,
    ungated: Iterable[str] = (),
) -> A:
    """Gate `agent` in place, with every agent that it hands off to or uses as a tool, and return it.

    Functions given here take the `RunContextWrapper`. What cannot be gated is refused unless `ungated` names it.
    """
    hint = "Give gate_agent a run_id= that finds it, such as lambda ctx: ctx.context.chat_id."
    relay = Relay(gate, run_id, context, actor, ungated, hint=hint)
    if _RELAY in vars(agent) or any(map(_relay_of, agent.tools)):
        raise _gated_already(agent)
    _gate_team(agent, relay)

    async def hear(ctx: RunContextWrapper[Any], _: Agent[Any], given: Any) -> GuardrailFunctionOutput:
        # In a `ToolContext` the agent is a tool, and its input is a model's.
        items: list[Any] = [] if isinstance(ctx, ToolContext) else ItemHelpers.input_to_new_input_list(given)
        while items and items[-1].get("role") == "user":
            for text in _texts(items.pop()["content"]):
                if (left := await relay.hear(ctx, text)) != text:  # the SDK has no way to change the input
                    return GuardrailFunctionOutput(left, tripwire_triggered=True)
        changed = await relay.screen_history(ctx, _earlier(items)) if relay.screens_history else {}
        return GuardrailFunctionOutput(next(iter(changed.values()), None), tripwire_triggered=bool(changed))

    if relay.listens or relay.screens_history:
        agent.input_guardrails = [*agent.input_guardrails, InputGuardrail(hear, _GUARDRAIL, run_in_parallel=False)]
    return agent


def _gated_already(agent: Agent[Any]) -> UsageError:
    return UsageError(f"The agent {agent.name!r} is gated already. Gate it once, with a function as its run_id.")


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def _earlier(items: list[Any]) -> Iterator[Earlier]:
    tools = {}
    for item in items:
        if item.get("type") == "function_call":
            tools[item["call_id"]] = ".".join(filter(None, [item.get("namespace"), item["name"]]))
        elif item.get("type") == "function_call_output":
            tool = tools.get(item["call_id"], "tool")
            yield from (Earlier(text, tool, item["call_id"]) for text in _texts(item["output"]))
        elif item.get("role") == "user":
            yield from map(Earlier, _texts(item["content"]))


def _gate_team(agent: Agent[Any], relay: Relay, *, answers: bool = True) -> None:
    """Gate the agent and all that it leads to or, if any of them cannot be gated, none."""
    team = list(_reachable(agent, relay, set(), as_tools=True))
    answering = {id(each) for each in _reachable(agent, relay, set(), as_tools=False)} if answers else set()
    for each in (each for each in team if _RELAY not in vars(each)):
        each.tools = [_gated(tool, relay) for tool in each.tools]
        is_checked = any(guardrail.name == _GUARDRAIL for guardrail in each.output_guardrails)
        if id(each) in answering and not is_checked:
            each.output_guardrails = [*each.output_guardrails, OutputGuardrail(partial(_finish, relay), _GUARDRAIL)]
        options = each, relay, id(each) in answering
        vars(each).update({_RELAY: relay}, get_all_tools=partial(_all_tools, *options), clone=partial(_clone, *options))


async def _all_tools(agent: Agent[Any], relay: Relay, answers: bool, ctx: RunContextWrapper[Any]) -> list[Any]:
    """The agent's tools, all gated.

    The SDK asks for these before each reply and on resuming, so what was added since set-up is gated here.
    """
    for record in ctx._tool_invocations.values():
        vars(record)[_RESUMED] = True
    _gate_team(agent, relay, answers=answers)
    tools, named = await type(agent).get_all_tools(agent, ctx), getattr(agent, "_sandbox_capability_tools", None) or ()
    free = [any(tool.name == each.name for each in named) or _server_of(tool) in relay.ungated for tool in tools]
    rest = [tool for tool, is_free in zip(tools, free, strict=True) if not is_free]
    relay.refuse_ungated(
        [tool.name for tool in rest if not isinstance(tool, FunctionTool)], f"the agent {agent.name!r}"
    )
    for delegate in filter(None, (_delegate(tool) for tool in rest if tool.name not in relay.ungated)):
        _gate_team(delegate, relay, answers=False)
    return [tool if is_free else _gated(tool, relay) for tool, is_free in zip(tools, free, strict=True)]


def _clone(agent: Agent[Any], relay: Relay, answers: bool, /, **changes: Any) -> Agent[Any]:
    _gate_team(clone := type(agent).clone(agent, **changes), relay, answers=answers)
    return clone


async def _finish(relay: Relay, ctx: RunContextWrapper[Any], agent: Agent[Any], output: Any) -> GuardrailFunctionOutput:
    tools = [it for it in agent.tools if isinstance(it, FunctionTool)]
    asked = [(it.qualified_name, id) for it in tools for id in ctx._tool_invocations]
    checked = await relay.finish(ctx, output, {id for name, id in asked if ctx.is_tool_approved(name, id) is False})
    objection = checked.objection or ("" if checked.value is output else "A guard would redact the answer.")
    return GuardrailFunctionOutput(objection, tripwire_triggered=bool(objection))


def _gated(tool: Any, relay: Relay) -> Any:
    if not isinstance(tool, FunctionTool) or _relay_of(tool) or _delegate(tool):
        return tool
    if tool.qualified_name not in relay.ungated:
        return _GatedTool(relay, tool).tool
    return _UngatedTool(relay, tool).tool if relay.listens else tool


def _relay_of(tool: Any) -> Relay | None:
    wrapper = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return wrapper.relay if isinstance(wrapper, _GatedTool | _UngatedTool) else None


def _delegate(tool: Any) -> Any:
    return tool._agent_instance if isinstance(tool, FunctionTool) and tool._is_agent_tool else None


def _server_of(tool: Any) -> str | None:
    return getattr(getattr(tool, "_tool_origin", None), "mcp_server_name", None)


def _reachable(agent: Agent[Any], relay: Relay, seen: set[int], *, as_tools: bool) -> Iterator[Agent[Any]]:
    if id(agent) in seen:
        return
    seen.add(id(agent))
    if any(each not in (None, relay) for each in (vars(agent).get(_RELAY), *map(_relay_of, agent.tools))):
        raise _gated_already(agent)
    # A sandbox agent's capabilities make their tools for each run, and some of those are no function tools.
    made = {tool.name for tool in getattr(agent, "_sandbox_capability_tools", None) or ()}
    beyond = [each.type for each in getattr(agent, "capabilities", ()) if each.type != "compaction"]
    beyond += [
        it.name for it in (*agent.tools, *agent.mcp_servers) if not (isinstance(it, FunctionTool) or it.name in made)
    ]
    others = [_delegate(it) for it in agent.tools if as_tools and _delegate(it) and it.name not in relay.ungated]
    for handoff in agent.handoffs:
        if isinstance(handoff, Agent):
            others.append(handoff)
        elif target := handoff._agent_ref and handoff._agent_ref():
            others.append(target)
        else:
            beyond.append(handoff.tool_name)
    relay.refuse_ungated(beyond, f"the agent {agent.name!r}")
    yield agent
    for other in others:
        yield from _reachable(other, relay, seen, as_tools=as_tools)


class _UngatedTool:
    def __init__(self, relay: Relay, original: FunctionTool) -> None:
        self.relay, self._original, self.tool = relay, original, copy.copy(original)
        self.tool.on_invoke_tool = self._invoke

    async def _invoke(self, ctx: ToolContext[Any], text: str) -> Any:
        with inside(self.tool.name):
            return await self._original.on_invoke_tool(ctx, text)


class _GatedTool:
    def __init__(self, relay: Relay, original: Any) -> None:
        self.relay = relay
        # The SDK turns an exception or a time-out into text for the model, which would pass for a success.
        self._bare = set_function_tool_failure_error_function(copy.copy(original), None)
        self._bare.timeout_behavior = "raise_exception"
        self._bind = _binder(self._bare)
        self.tool = copy.copy(original)
        self.tool.on_invoke_tool, self.tool.needs_approval = self._invoke, self._needs_approval
        self.tool.timeout_seconds = None

    async def _needs_approval(self, ctx: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        waits = await self.relay.would_wait(ctx, await self._call(ctx, call_id, args))
        own = await evaluate_function_tool_approval(self._bare, ctx, dumps(args), call_id)
        return waits or own.outcome != "invoke"

    async def _invoke(self, ctx: ToolContext[Any], text: str) -> Any:
        try:
            args = loads(text or "{}")
        except ValueError:
            args = None
        if not isinstance(args, dict):
            return "Denied: The arguments are not a JSON object."
        call = await self._call(ctx, ctx.tool_call_id, args)
        try:
            result = await self.relay.call(ctx, call)
        except Waiting as waiting:  # the SDK cannot pause once a tool has started
            if ctx.is_tool_approved(call.tool, ctx.tool_call_id):
                raise _StillWaiting(waiting.why, waiting.detail, waiting.pending) from None
            return _cannot_pause(waiting, ran=bool(call.returned))
        # The SDK shows the model an object's `str`, which can hold more than the JSON form that the guards read.
        if call.returned and call.is_untouched(result) and not self.relay.screens_results:
            return call.returned[0]
        return result.value if result.ok and not result.notes else result.text

    async def _call(self, ctx: Any, call_id: str, args: dict[str, Any]) -> Call:
        async def run(values: dict[str, Any]) -> Any:
            ctx._function_tool_arguments = values.get("prepared")  # so that the SDK does not validate them again
            return await invoke_function_tool(function_tool=self._bare, context=ctx, arguments=values["text"])

        # Numbers are read as the SDK reads them, so that asking and running see one call.
        call = Call(self._bare.qualified_name, call_id, secrets.token_hex(6), _as_floats(args), self._bind, run)
        # The SDK has one record for each id in a run, and makes them anew from a saved state, without our marks.
        marks = vars(ctx._tool_invocations[call_id])
        if _REPLY not in marks and _RESUMED in marks:
            marks[_REPLY] = await self.relay.earlier_reply(ctx, call, even_if_finished=True)
        call.reply = marks.setdefault(_REPLY, call.reply)
        # A result under review could not pause its own call, so the model's repeat stands for that call.
        if self.relay.screens_results and _HELD not in marks:
            marks[_HELD] = await self.relay.held_key(ctx, call, is_resumed=_RESUMED in marks)
        return replace(call, id=marks[_HELD], reply="") if marks.get(_HELD) else call


def _as_floats(args: dict[str, Json]) -> Any:
    return json.loads(dumps(args))


def _cannot_pause(waiting: Waiting, *, ran: bool) -> str:
    """What the model is told of a wait, in a run with no saved state. That pauses at the model's next call.

    The detail of a stop is for people: it can quote a result under review, or an error that no guard has seen.
    """
    if waiting.why != Why.AWAITING_APPROVAL:
        return f"Stopped ({waiting.why}): A person must look into this. Do not make the call again."
    if ran:
        return "Waiting: This has run, and a person must see its result first. Make the same call again to get it."
    return "Waiting: A person must approve this. Make the call again to wait for their decision."


def _binder(tool: FunctionTool) -> Binder:
    function = getattr(tool, "__wrapped__", None)
    by_schema = schema_binder(tool.params_json_schema, tool.name)

    def bind_by_schema(args: dict[str, Json]) -> Binding:
        binding = by_schema(args)
        return Binding(binding.json, {"text": dumps(binding.json)})

    if function is None:
        return bind_by_schema
    function = function if inspect.isroutine(function) else function.__call__
    described = function_schema(function, name_override=tool.name, use_docstring_info=False, strict_json_schema=False)
    signature, lead = described.signature, [None] * described.takes_context
    prepare = tool.on_invoke_tool.prepare_arguments("{}", tool.name).owner  # type: ignore[attr-defined]

    def bind(args: dict[str, Json]) -> Binding:
        prepared = prepare(text := dumps(args), tool.name)
        named = list(signature.bind(*lead, *prepared.args, **prepared.kwargs).arguments.items())[len(lead) :]
        return Binding(plain(dict(named)), {"text": text, "prepared": prepared})

    return bind
