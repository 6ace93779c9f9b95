"""A `Gate` in front of the function tools of an OpenAI Agents SDK agent."""

import copy
import inspect
import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import UsageError, missing_extra
from endstop.core.events import ROOT_ACTOR
from endstop.core.outcome import Why
from endstop.integrations.relay import Call, Context, Name, Relay, schema_binder
from endstop.runtime.gate import Gate, Waiting
from endstop.tools.arguments import Binder, Binding, plain

try:
    from agents import Agent, AgentsException, FunctionTool, GuardrailFunctionOutput, OutputGuardrail, RunContextWrapper
    from agents.function_schema import function_schema
    from agents.tool import invoke_function_tool, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from agents.util._approvals import evaluate_function_tool_approval
except ImportError as error:
    raise missing_extra("openai-agents", "The OpenAI Agents adapter") from error

__all__ = ["gate_agent"]

__all__ = ["gate_agent"]

A = TypeVar("A", bound=Agent[Any])

_GUARDRAIL = "endstop"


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
    team = list(_reachable(agent, relay.ungated, set(), as_tools=True))
    answering = {id(each) for each in _reachable(agent, relay.ungated, set(), as_tools=False)}

    async def finish(ctx: RunContextWrapper[Any], _: Agent[Any], output: Any) -> GuardrailFunctionOutput:
        checked = await relay.finish(ctx, output)
        objection = checked.objection or ("" if checked.value is output else "A guard would redact the answer.")
        return GuardrailFunctionOutput(objection, tripwire_triggered=bool(objection))

    for each in team:
        each.tools = [_GatedTool(relay, it).tool if _is_gated(it, relay.ungated) else it for it in each.tools]
        if id(each) in answering:
            each.output_guardrails = [*each.output_guardrails, OutputGuardrail(finish, _GUARDRAIL)]
    return agent


def _is_gated(tool: Any, ungated: frozenset[str]) -> bool:
    return isinstance(tool, FunctionTool) and tool.qualified_name not in ungated and not _delegate(tool)


def _delegate(tool: Any) -> Any:
    return tool._agent_instance if isinstance(tool, FunctionTool) and tool._is_agent_tool else None


def _reachable(agent: Agent[Any], ungated: frozenset[str], seen: set[int], *, as_tools: bool) -> Iterator[Agent[Any]]:
    if id(agent) in seen:
        return
    seen.add(id(agent))
    invokers = [getattr(tool, "on_invoke_tool", None) for tool in agent.tools]
    if any(isinstance(getattr(each, "__self__", None), _GatedTool) for each in invokers):
        raise UsageError(f"The agent {agent.name!r} is gated already. Gate it once, with a function as its run_id.")
    beyond = [each.name for each in (*agent.tools, *agent.mcp_servers) if not isinstance(each, FunctionTool)]
    others = [_delegate(tool) for tool in agent.tools if as_tools and _delegate(tool) and tool.name not in ungated]
    for handoff in agent.handoffs:
        if isinstance(handoff, Agent):
            others.append(handoff)
        elif target := handoff._agent_ref and handoff._agent_ref():
            others.append(target)
        else:
            beyond.append(handoff.tool_name)
    if beyond := [name for name in beyond if name not in ungated]:
        raise UsageError(
            f"The gate cannot stand in front of {', '.join(beyond)} in the agent {agent.name!r}: it sees only function "
            f"tools. Put an MCP server behind `endstop proxy`. To let these run unchecked, give ungated={beyond!r}."
        )
    yield agent
    for other in others:
        yield from _reachable(other, ungated, seen, as_tools=as_tools)


class _GatedTool:
    def __init__(self, relay: Relay, original: Any) -> None:
        self._relay = relay
        # The SDK turns an exception or a time-out into text for the model, which would pass for a success.
        self._bare = set_function_tool_failure_error_function(copy.copy(original), None)
        self._bare.timeout_behavior = "raise_exception"
        self._bind = _binder(self._bare)
        self.tool = copy.copy(original)
        self.tool.on_invoke_tool, self.tool.needs_approval = self._invoke, self._needs_approval
        self.tool.timeout_seconds = None

    async def _needs_approval(self, ctx: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        waits = await self._relay.would_wait(ctx, self._call(ctx, call_id, args))
        own = await evaluate_function_tool_approval(self._bare, ctx, dumps(args), call_id)
        return waits or own.outcome != "invoke"

    async def _invoke(self, ctx: ToolContext[Any], text: str) -> Any:
        try:
            args = loads(text or "{}")
        except ValueError:
            args = None
        if not isinstance(args, dict):
            return "Denied: The arguments are not a JSON object."
        call = self._call(ctx, ctx.tool_call_id, args)
        try:
            result = await self._relay.call(ctx, call)
        except Waiting as waiting:  # the SDK cannot pause once a tool has started
            if ctx.is_tool_approved(call.tool, call.key):
                raise _StillWaiting(waiting.why, waiting.detail, waiting.pending) from None
            return _cannot_pause(waiting, ran=bool(call.returned))
        # The SDK shows the model an object's `str`, which can hold more than the JSON form that the guards read.
        if call.returned and call.is_untouched(result) and not self._relay.screens_results:
            return call.returned[0]
        return result.value if result.ok and not result.notes else result.text

    def _call(self, ctx: Any, call_id: str, args: dict[str, Any]) -> Call:
        async def run(values: dict[str, Any]) -> Any:
            ctx._function_tool_arguments = values.get("prepared")  # so that the SDK does not validate them again
            return await invoke_function_tool(function_tool=self._bare, context=ctx, arguments=values["text"])

        # Numbers are read as the SDK reads them, so that asking and running see one call.
        return Call(self._bare.qualified_name, call_id, _as_floats(args), self._bind, run)


def _as_floats(args: dict[str, Json]) -> Any:
    return json.loads(dumps(args))


def _cannot_pause(waiting: Waiting, *, ran: bool) -> str:
    """For a run with no saved state to go back to. It pauses at the model's next call.

    The detail of a stop is for people: it can quote a result under review, or an error that no guard has seen.
    """
    if ran or waiting.why != Why.AWAITING_APPROVAL:
        return f"Stopped ({waiting.why}): A person must look into this. Do not make the call again."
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
