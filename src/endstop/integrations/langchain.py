"""A `Gate` in front of the tools of a LangChain agent or a LangGraph `ToolNode`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any
from uuid import UUID

from endstop.core.codec import Json, as_text, digest
from endstop.core.errors import ToolError, UsageError, missing_extra
from endstop.core.events import ROOT_ACTOR
from endstop.core.results import ToolResult
from endstop.integrations.adapter_base import AnswerRejected, Call, Context, Name, Relay, as_json, inside, schema_binder
from endstop.integrations.history import Earlier
from endstop.runtime.gate import Gate, Waiting
from endstop.runtime.threads import invoke, run_sync
from endstop.tools.arguments import Binder, Binding, plain

try:
    from langchain.agents.middleware import AgentMiddleware, hook_config
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.tools import BaseTool, Tool, ToolException
    from langchain_core.tools.base import FILTERED_ARGS
    from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
    from langgraph.config import get_config
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode, ToolRuntime
    from langgraph.types import Command, Send, interrupt
except ImportError as error:
    raise missing_extra("langchain", "The LangChain adapter") from error

__all__ = ["AnswerRejected", "GateMiddleware"]

_COMMAND = "langgraph.Command"
_OBJECTOR = "endstop"
_OBJECTIONS = 3
_GATE_PAUSED = "endstop: the gate paused here"
_SCHEMA_KEYS = frozenset(("parameters", "input_schema", "properties"))  # of a tool that the framework would run


def _thread_id(config: Any) -> Any:
    found = config.get("configurable", {}).get("thread_id")
    return str(found) if isinstance(found, int | UUID) else found


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates a LangChain agent's tools.

    Put it last in `middleware`. The run is the `thread_id`; functions given here take the `RunnableConfig`.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        run_id: Name = _thread_id,
        context: Context | None = None,
        actor: Name = ROOT_ACTOR,
        ungated: Iterable[str] = (),
    ) -> None:
        hint = "Invoke the agent with {'configurable': {'thread_id': ...}}, or give the middleware run_id=."
        self._relay = Relay(gate, run_id, context, actor, ungated, hint=hint)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        gated = self._gated(request, handler)
        with inside(request.tool_call["name"]):
            return gated if isinstance(gated, ToolMessage) else handler(gated)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        gated = self._gated(request, handler)
        with inside(request.tool_call["name"]):
            return gated if isinstance(gated, ToolMessage) else await handler(gated)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Refuse the tools that the provider would run, which are given as dicts with a type of its own."""
        given = [tool for tool in request.tools if isinstance(tool, dict)]
        hosted = [tool for tool in given if tool.get("type") != "function" and not _SCHEMA_KEYS.intersection(tool)]
        self._relay.refuse_ungated(
            [tool.get("name") or tool.get("type") or next(iter(tool)) for tool in hosted], "this agent"
        )
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self.wrap_model_call(request, handler)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        is_needed = self._relay.listens or self._relay.screens_history
        return run_sync(self.abefore_agent(state, runtime)) if is_needed else None

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """Put the user's messages and earlier results to the guards, and replace those that they change or block."""
        messages, changed = state["messages"], []
        start = len(messages) - len(list(takewhile(lambda each: isinstance(each, HumanMessage), reversed(messages))))
        if self._relay.screens_history:
            earlier = list(_earlier(messages[:start]))
            left = await self._relay.screen_history(get_config(), [text for _, text in earlier])
            changed = [_with_text(message, left[text]) for message, text in earlier if text in left]
        for message in filter(_is_users, messages[start:]):
            text = await _pausing(partial(self._relay.hear, get_config(), str(message.text)))
            if text != message.text:
                changed.append(_with_text(message, text))
        return {"messages": changed} if changed else None

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return run_sync(self.aafter_agent(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        last, structured = state["messages"][-1], state.get("structured_response")
        answer = str(last.text) if structured is None else structured
        replies = [each for each in state["messages"] if isinstance(each, AIMessage)]
        past = {f"{call['id']}@{reply.id}" for reply in replies for call in reply.tool_calls}
        checked = await _pausing(partial(self._relay.finish, get_config(), answer, past))
        if checked.objection:
            said = [message.name for message in state["messages"] if isinstance(message, HumanMessage)]
            if said[-_OBJECTIONS:] == [_OBJECTOR] * _OBJECTIONS:
                raise AnswerRejected(f"The answer was refused {_OBJECTIONS + 1} times. {checked.objection}")
            return {"messages": [HumanMessage(checked.objection, name=_OBJECTOR)], "jump_to": "model"}
        if checked.value is answer:
            return None
        if structured is not None:
            raise AnswerRejected("A guard redacted the answer, which cannot be done to a structured response.")
        return {"messages": [last.model_copy(update={"content": as_text(checked.value)})]}

    def _gated(self, request: ToolCallRequest, handler: object) -> ToolCallRequest | ToolMessage:
        """The request with a gated copy of its tool.

        The gate goes inside the tool: there the arguments are final, and no error handler hides a doubt.
        """
        if getattr(handler, "__module__", None) != ToolNode.__module__:
            raise UsageError(
                "Another wrapper of tool calls comes after GateMiddleware, and could run a tool without the gate. "
                "Put GateMiddleware last in `middleware`, or give it the ToolNode's own handler."
            )
        tool = request.tool
        if (tool.name if tool else request.tool_call["name"]) in self._relay.ungated:
            return request
        if tool is None:
            return _message(request.tool_call, f"Denied: There is no tool {request.tool_call['name']!r} here.", False)
        self._relay.run_id(request.runtime.config)
        through = partial(self._through, request, tool)
        return request.override(
            tool=_copy(
                tool,
                invoke=lambda given, config=None: run_sync(through("invoke", given, config)),
                ainvoke=lambda given, config=None: through("ainvoke", given, config),
            )
        )

    async def _through(self, request: ToolCallRequest, tool: BaseTool, method: str, given: Any, config: Any) -> Any:
        shown = {*tool._filter_injected_args(given["args"]), *FILTERED_ARGS}  # a model can supply the latter
        injected = {k: v for k, v in given["args"].items() if k not in shown or isinstance(v, ToolRuntime)}

        async def run(values: dict[str, Any]) -> Any:
            pinned = _copy(
                tool, _parse_input=lambda *_: values, _run=tool._run, _arun=tool._arun, handle_validation_error=False
            )
            made = await invoke(partial(getattr(pinned, method), {**given, "args": values}, config))
            if isinstance(made, ToolMessage) and made.status == "error":
                raise ToolError(made.text)
            return made

        args = {name: value for name, value in given["args"].items() if name not in injected}
        bind = _binder(tool, injected, given["id"])
        call = Call(
            tool.name, given["id"] or "", _reply(request), args, bind, run, _record, (ToolException,), (GraphInterrupt,)
        )
        result = await _pausing(partial(self._relay.call, request.runtime.config, call))
        if call.returned and call.is_untouched(result):
            made = call.returned[0]
            if await self._relay.passes_guards(request.runtime.config, call, getattr(made, "artifact", None)):
                return made
        if result.ok and isinstance(result.value, dict) and _COMMAND in result.value:
            return _command(result.value[_COMMAND], result, given["id"])
        is_blocks = isinstance(result.value, list) and all(isinstance(each, str | dict) for each in result.value)
        return _message(given, result.value if is_blocks and not result.notes else result.text, result.happened)


def _is_users(message: Any) -> bool:
    """Whether the user wrote a message.

    LangChain marks what it writes in the user's voice, such as a summary, with its source.
    """
    is_human = isinstance(message, HumanMessage) and message.name != _OBJECTOR
    return is_human and "lc_source" not in message.additional_kwargs


def _earlier(messages: list[Any]) -> Iterator[tuple[Any, Earlier]]:
    tools: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            tools.update((call["id"], call["name"]) for call in message.tool_calls)
        elif isinstance(message, ToolMessage):
            yield message, Earlier(str(message.text), tools.get(message.tool_call_id, "tool"), message.tool_call_id)
        elif _is_users(message):
            yield message, Earlier(str(message.text))


def _with_text(message: Any, text: str) -> Any:
    blocks = [each for each in message.content if isinstance(each, dict) and each.get("type") != "text"]
    return message.model_copy(update={"content": [text, *blocks] if blocks else text})


async def _pausing(attempt: Callable[[], Awaitable[Any]]) -> Any:
    """Pause the graph if the gate waits. The value that resumes it is no decision, and no answer to a tool either.

    LangGraph gives a task's resume values to its `interrupt()` calls by position. So the gate puts a mark after
    those that it finds, and when the task runs again it removes the mark and whatever has come since.
    """
    task = get_config()["configurable"]
    pad: Any = task.get(CONFIG_KEY_SCRATCHPAD)
    # The calls of one `ToolNode` share a task, and must not remove each other's marks.
    if pad and vars(pad.get_null_resume).setdefault("endstop", attempt) is attempt and _GATE_PAUSED in pad.resume:
        del pad.resume[pad.resume.index(_GATE_PAUSED) :]
        pad.get_null_resume(True)
        task[CONFIG_KEY_SEND]([(RESUME, pad.resume)])
    try:
        return await attempt()
    except Waiting as waiting:
        pause = as_json(waiting)
    with suppress(GraphInterrupt):  # this takes in an answer to the tool's last question
        while True:
            interrupt(pause)
    pad.resume.append(_GATE_PAUSED)
    task[CONFIG_KEY_SEND]([(RESUME, pad.resume)])
    while True:
        interrupt(pause)


def _copy(tool: BaseTool, **changes: Any) -> BaseTool:
    made = tool.model_copy()
    vars(made).update(changes)
    return made


def _binder(tool: BaseTool, injected: dict[str, Any], call_id: str) -> Binder:
    def bind(args: dict[str, Json]) -> Binding:
        values: Any = tool._parse_input({**args, **injected}, call_id)
        shown = {name: value for name, value in tool._filter_injected_args(values).items() if name not in injected}
        return Binding(plain(shown), values)

    def bind_by_schema(args: dict[str, Json]) -> Binding:
        schema: Any = tool.tool_call_schema
        binding = schema_binder(schema if isinstance(schema, dict) else schema.model_json_schema(), tool.name)(args)
        return Binding(binding.json, {**binding.python, **injected})

    # A `Tool` with no schema takes one value, under any name.
    is_validated = isinstance(tool.args_schema, type) or (tool.args_schema is None and isinstance(tool, Tool))
    return bind if is_validated else bind_by_schema


def _reply(request: ToolCallRequest) -> str:
    """The id of the reply that holds the call or, in a state that has none, of the graph's task."""
    state, call_id = request.state, request.tool_call["id"]
    held = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    for message in reversed(held if isinstance(held, list) else []):
        if isinstance(message, AIMessage) and message.id and any(it["id"] == call_id for it in message.tool_calls):
            return message.id
    return digest(request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns"))


def _message(call: Any, content: Any, happened: bool) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="success" if happened else "error")


def _record(made: Any) -> Json:
    if isinstance(made, ToolMessage):
        return made.content
    return {_COMMAND: [_record_command(each) for each in (made if isinstance(made, list) else [made])]}


def _record_command(made: Any) -> Json:
    if isinstance(made, ToolMessage):
        return {"message": made}
    targets = made.goto if isinstance(made.goto, list | tuple) else [made.goto]
    goto = [[each.node, each.arg] if isinstance(each, Send) else each for each in targets]
    return {"graph": made.graph, "update": made.update, "goto": goto}


def _command(recorded: list[Json], result: ToolResult, call_id: str) -> Any:
    """A tool's `Command` after the gate. The gate's notes for the model go into the message that answers the call."""

    def noted(held: Json) -> Json:
        if isinstance(held, list):
            return [noted(each) for each in held]
        if not (result.notes and isinstance(held, dict)):
            return held
        if held.get("tool_call_id") == call_id and "content" in held:
            return {**held, "content": replace(result, value=held["content"]).text}
        return {name: noted(each) for name, each in held.items()}

    def restored(it: Json) -> Any:
        if "message" in it:
            return ToolMessage(**it["message"])
        goto = [Send(*each) if isinstance(each, list) else each for each in it["goto"]]
        return Command(graph=it["graph"], update=it["update"], goto=goto)

    made = [restored(each) for each in noted(recorded)]
    return made[0] if len(made) == 1 else made
