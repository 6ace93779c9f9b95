"""A `Gate` in front of the tools of a Pydantic AI agent."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast
from uuid import UUID

from pydantic_core import to_jsonable_python

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.errors import missing_extra
from endstop.core.events import ROOT_ACTOR
from endstop.integrations.adapter_base import AnswerRejected, Call, Context, Name, Relay, as_json, inside, with_defaults
from endstop.integrations.history import Earlier
from endstop.runtime.gate import Gate, Waiting
from endstop.tools.arguments import BadArguments, Binder, Binding, plain

try:
    from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolReturn
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import (
        BaseToolReturnPart,
        BinaryContent,
        ImageUrl,
        ModelRequest,
        ModelResponse,
        TextContent,
        ToolCallPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
except ImportError as error:
    raise missing_extra("pydantic-ai", "The Pydantic AI adapter") from error

__all__ = ["AnswerRejected", "GateCapability"]

_asked: ContextVar[ToolCallPart] = ContextVar("endstop_asked")

_GATED = "endstop_gated"  # in the metadata of each tool that is called through the gate
_LOADERS = ("tool-search", "capability-load")  # the kinds of the framework's own tools, which only reveal others


def _conversation_id(ctx: RunContext[Any]) -> str | None:
    """The run's id.

    Given none, Pydantic AI makes up a version 7 UUID, which would start the policy afresh on every run.
    """
    with suppress(ValueError):
        if UUID(ctx.conversation_id or "").version == 7:
            return None
    return ctx.conversation_id


class GateCapability(AbstractCapability[Any]):
    """Gates a Pydantic AI agent's tools.

    The run is the `conversation_id` that you give. Functions given here take the `RunContext`.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        run_id: Name = _conversation_id,
        context: Context | None = None,
        actor: Name = ROOT_ACTOR,
        ungated: Iterable[str] = (),
    ) -> None:
        hint = (
            "Run the agent with conversation_id=. If yours are version 7 UUIDs, like those that Pydantic AI makes up, "
            "give the capability run_id=lambda ctx: ctx.conversation_id."
        )
        self._relay = Relay(gate, run_id, context, actor, ungated, hint=hint)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # Hooks run inside `wrap_tool_execute`, and may change arguments or swallow errors. The gate goes below them.
        return _GatedToolset(toolset, self._relay)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        offered = request_context.model_request_parameters
        beyond = [tool.unique_id for tool in offered.native_tools if tool.kind != "tool_search"]
        beyond += [
            tool.name
            for tool in offered.function_tools
            if tool.kind == "external" or not ((tool.metadata or {}).get(_GATED) or tool.tool_kind in _LOADERS)
        ]
        self._relay.refuse_ungated(beyond, "this agent")
        return await handler(request_context)

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        """Put the user's words and earlier results to the guards. What they do not pass is replaced in the history."""
        latest = _latest_prompts(ctx, request_context.messages)
        if ctx.run_step <= 1 and self._relay.screens_history:
            parts = [part for each in request_context.messages for part in each.parts]
            await self._screen_history(ctx, [part for part in parts if not any(part is each for each in latest)])
        for part in latest:
            if isinstance(part.content, str):
                part.content = await self._relay.hear(ctx, part.content)
            else:
                part.content = [await self._heard(ctx, each) for each in part.content]
        return request_context

    async def _screen_history(self, ctx: RunContext[Any], parts: list[Any]) -> None:
        earlier = [(part, _earlier(part)) for part in parts if isinstance(part, UserPromptPart | ToolReturnPart)]
        left = await self._relay.screen_history(ctx, [text for _, texts in earlier for text in texts if text])
        for part, texts in earlier:
            if not any(text in left for text in texts):
                continue
            if isinstance(part, ToolReturnPart) or isinstance(part.content, str):
                part.content = left[cast(Earlier, texts[0])]
            else:
                part.content = [
                    left.get(it, item) if it else item for it, item in zip(texts, part.content, strict=True)
                ]

    async def _heard(self, ctx: RunContext[Any], item: Any) -> Any:
        if isinstance(item, TextContent):
            return replace(item, content=await self._relay.hear(ctx, item.content))
        return await self._relay.hear(ctx, item) if isinstance(item, str) else item

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if output_context.has_function and output_context.mode != "text":  # the model chooses its arguments
            self._relay.refuse_ungated([output_context.function_name or "output"], "this agent's output_type")
        return output

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: Any,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        token = _asked.set(call)
        try:
            return await handler(args)
        finally:
            _asked.reset(token)

    async def after_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if ctx.partial_output:
            return output
        results = [part for each in ctx.messages for part in each.parts if isinstance(part, BaseToolReturnPart)]
        checked = await self._relay.finish(ctx, output, {it.tool_call_id for it in results if it.outcome == "denied"})
        if checked.objection:
            raise ModelRetry(checked.objection)
        if checked.value is not output and not isinstance(output, str):
            raise AnswerRejected("A guard redacted the answer, which cannot be done to a structured output.")
        return checked.value


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    relay: Relay

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: replace(
                tool, tool_def=replace(tool.tool_def, metadata={**(tool.tool_def.metadata or {}), _GATED: True})
            )
            for name, tool in (await self.wrapped.get_tools(ctx)).items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name in self.relay.ungated or tool.tool_def.kind == "output":
            with inside(name):
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def run(values: dict[str, Any]) -> Any:
            # Resuming from the gate's pause is an approval too, but not of a question that the tool is yet to ask.
            was_asked = tool.tool_def.kind == "unapproved" or call.pauses_before > 0
            own = replace(ctx, tool_call_approved=False) if ctx.tool_call_approved and not was_asked else ctx
            try:
                made = await self.wrapped.call_tool(name, values, own, tool)
            except ModelRetry as error:
                if isinstance(error.__context__, TimeoutError):  # how a time-out is reported, and it may have happened
                    raise TimeoutError(error.message) from error
                raise
            # A result that the policy parses keeps its form, so the guards could not be shown the content beside it.
            is_unseen = isinstance(made, ToolReturn) and self.relay.screens_results and self.relay.parses_result(name)
            return replace(made, content=_beside(made, texts=False) or None) if is_unseen else made

        # The model's own arguments are the same on every attempt, which validated ones need not be.
        asked = _asked.get(None)
        args = jsonable(asked.args_as_dict() if asked and asked.tool_call_id == ctx.tool_call_id else plain(tool_args))
        bind = _binder(tool, ctx, args, tool_args)
        record = partial(_record, with_content=self.relay.screens_results)
        call = Call(
            name,
            ctx.tool_call_id or "",
            _reply(ctx),
            args,
            bind,
            run,
            record,
            (ModelRetry, ToolFailed),
            (ApprovalRequired,),
        )
        if ctx.tool_call_approved:  # a history that was rebuilt, as by a UI adapter, has other times
            call.reply = await self.relay.earlier_reply(ctx, call, even_if_finished=False)
        try:
            result = await self.relay.call(ctx, call)
        except Waiting as waiting:
            raise ApprovalRequired(as_json(waiting)) from None
        if call.returned and call.is_untouched(result):
            return await self._screened(ctx, call, call.returned[0])
        if call.raised and result.reason == str(call.raised):
            raise call.raised
        if not result.happened:
            raise ToolFailed(result.text)
        return result.value if result.ok and not result.notes else result.text

    async def _screened(self, ctx: RunContext[Any], call: Call, made: Any) -> Any:
        """The result, less the metadata and the files that the guards on results object to or cannot read."""
        if not self.relay.screens_results:
            return made
        if isinstance(made, list | tuple) and any(isinstance(each, BinaryContent) for each in made):
            return [await self._screened(ctx, call, each) for each in made]
        if isinstance(made, BinaryContent):
            return await self._screened_file(ctx, call, made)
        if not isinstance(made, ToolReturn):
            return made
        files = [await self._screened_file(ctx, call, each) for each in _beside(made, texts=False)]
        return replace(
            made,
            return_value=await self._screened(ctx, call, made.return_value),
            content=made.content if files == _beside(made, texts=False) else [*_beside(made, texts=True), *files],
            metadata=made.metadata if await self.relay.passes_guards(ctx, call, made.metadata) else None,
        )

    async def _screened_file(self, ctx: RunContext[Any], call: Call, file: Any) -> Any:
        """The file, or a note in its place if a guard objects. An image passes, as it does in an `Agent`."""
        if isinstance(file, BinaryContent):
            is_fine = file.is_image or await self.relay.passes_guards(ctx, call, file.data)
        else:
            is_fine = isinstance(file, ImageUrl) or file.kind == "cache-point"
        return file if is_fine else "[A file was withheld by a guard.]"


def _binder(tool: ToolsetTool[Any], ctx: RunContext[Any], asked: dict[str, Json], validated: dict[str, Any]) -> Binder:
    schema = tool.tool_def.parameters_json_schema
    names = set(schema.get("properties") or ())

    def bind(args: dict[str, Json]) -> Binding:
        values = validated
        if args != asked:  # a person or a guard changed them
            values = tool.args_validator.validate_json(dumps(args, exact_as_text=True), context=ctx.validation_context)
        if len(values) == 1 and set(values) != names:
            ((name, only),) = values.items()
            # A lone parameter that is a model is shown to the language model as its fields, and so to the policy.
            if (name not in args or type(only) is not dict) and isinstance(fields := plain(only), dict):
                return Binding(fields, values)
            if names and name not in names and type(only) is dict:
                raise BadArguments(f"{name}: The tool takes no such argument. Give its fields at the top level.")
        if set(values) <= names | set(args):  # else the validator has renamed some, and filled in the rest itself
            values = with_defaults(schema, values)
        return Binding(plain(values), values)

    return bind


def _reply(ctx: RunContext[Any]) -> str:
    """The time of the reply that holds the call, which a saved history keeps."""
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse) and any(it.tool_call_id == ctx.tool_call_id for it in message.tool_calls):
            return f"{message.timestamp.timestamp():.6f}"
    return ""


def _latest_prompts(ctx: RunContext[Any], messages: list[Any]) -> list[UserPromptPart]:
    """The user's parts in the request that begins a run. What a tool sends beside its result has the same form."""
    last = messages[-1] if messages and ctx.run_step <= 1 else None
    parts = last.parts if isinstance(last, ModelRequest) else ()
    prompts = [part for part in parts if isinstance(part, UserPromptPart)]
    if any(isinstance(part, BaseToolReturnPart) for part in parts):
        return prompts[-1:] if ctx.prompt else []
    return prompts


def _earlier(part: UserPromptPart | ToolReturnPart) -> list[Earlier | None]:
    """The text of each item of a part's content, or `None` for a file."""
    if isinstance(part, ToolReturnPart):
        return [Earlier(part.model_response_str(), part.tool_name, part.tool_call_id)]
    items = [part.content] if isinstance(part.content, str) else part.content
    texts = [item.content if isinstance(item, TextContent) else item for item in items]
    return [Earlier(text) if isinstance(text, str) else None for text in texts]


def _beside(made: ToolReturn[Any], *, texts: bool) -> list[Any]:
    """The texts, or else the files, that a tool sends to the model beside its result."""
    parts = [made.content] if isinstance(made.content, str) else made.content or ()
    return [part for part in parts if isinstance(part, str | TextContent) == texts]


def _record(made: Any, *, with_content: bool) -> Json:
    """A tool's result as the journal keeps it. Files are bytes, which the journal holds as base64."""
    if isinstance(made, ToolReturn):
        content = [getattr(part, "content", part) for part in _beside(made, texts=True)] if with_content else []
        made = {"return_value": made.return_value, "content": content} if content else made.return_value
    try:
        return jsonable(made)
    except ValueError:
        return to_jsonable_python(made, bytes_mode="base64")
