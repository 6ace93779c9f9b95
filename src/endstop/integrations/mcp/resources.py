"""Reading a resource or a prompt is a call of `resources.read` or `prompts.get`, or it would get round the policy."""

from collections.abc import Awaitable, Callable

from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT

from endstop.core.codec import Json
from endstop.integrations.mcp.approvals import Context
from endstop.integrations.mcp.guarded_tools import GuardedTools
from endstop.integrations.mcp.results import refusal
from endstop.integrations.mcp.toolset import GET_PROMPT, READ_RESOURCE
from endstop.policy import Policy
from endstop.tools.ready.addresses import has_dot_segments

Parts = list[types.ContentBlock]


class GuardedResources:
    def __init__(self, policy: Policy, tools: GuardedTools) -> None:
        self._policy, self._tools = policy, tools

    def are_shown(self, context: Context, kind: types.Tool = READ_RESOURCE) -> bool:
        """Whether the caller may be told which resources, or prompts, there are."""
        if kind is GET_PROMPT and not self._guards_prompts(context):
            return True
        return bool(self._tools.catalog.visible([kind.name], self._tools.connections.caller(context)))

    def _guards_prompts(self, context: Context) -> bool:
        """A person, and not the model, picks a prompt. Only in a team is that person held to the policy by default."""
        return GET_PROMPT.name in self._policy.tools or bool(self._tools.connections.caller(context).subject)

    async def read(
        self,
        context: Context,
        params: types.ReadResourceRequestParams,
        fetch: Callable[[str], Awaitable[types.ReadResourceResult]],
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        if has_dot_segments(params.uri):
            why = "The URI has . or .. in its path, so no rule can tell what it names. Leave them out."
            raise MCPError(types.INVALID_PARAMS, why)

        async def fetch_parts(args: dict[str, Json]) -> Parts:
            return [types.EmbeddedResource(resource=each) for each in (await fetch(args["uri"])).contents]

        parts = await self._through_gate(context, params, READ_RESOURCE, {"uri": params.uri}, fetch_parts)
        if isinstance(parts, types.InputRequiredResult):
            return parts
        contents = [part.resource for part in parts if isinstance(part, types.EmbeddedResource)]
        if not contents and (text := _text(parts)):  # a guard has changed it
            contents = [types.TextResourceContents(uri=params.uri, text=text)]
        return types.ReadResourceResult(contents=contents)

    async def get_prompt(
        self,
        context: Context,
        params: types.GetPromptRequestParams,
        fetch: Callable[[str, dict[str, str] | None], Awaitable[types.GetPromptResult]],
    ) -> types.GetPromptResult | types.InputRequiredResult:
        if not self._guards_prompts(context):
            return await fetch(params.name, params.arguments)
        messages: list[types.PromptMessage] = []

        async def fetch_parts(args: dict[str, Json]) -> Parts:
            messages[:] = (await fetch(args["name"], args["arguments"])).messages
            return [each.content for each in messages]

        args = {"name": params.name, "arguments": params.arguments or {}}
        parts = await self._through_gate(context, params, GET_PROMPT, args, fetch_parts)
        if isinstance(parts, types.InputRequiredResult):
            return parts
        is_intact = parts == [each.content for each in messages]
        changed = [types.PromptMessage(role="user", content=part) for part in parts]
        return types.GetPromptResult(messages=messages if is_intact else changed)

    async def _through_gate(
        self,
        context: Context,
        params: types.InputResponseRequestParams,
        tool: types.Tool,
        args: dict[str, Json],
        fetch: Callable[[dict[str, Json]], Awaitable[Parts]],
    ) -> Parts | types.InputRequiredResult:
        """The parts as the gate leaves them. A denial or a failure raises `MCPError`."""
        code = types.INVALID_PARAMS

        async def send(args: dict[str, Json], key: str, progress: ProgressFnT | None) -> types.CallToolResult:
            nonlocal code
            try:
                return types.CallToolResult(content=await fetch(args))
            except MCPError as error:
                code = error.code
                return refusal(error.message)

        listed = self._tools.catalog.entry(tool.name, None, tool, send)
        answer = await self._tools.through_gate(context, params, tool.name, args, listed)
        if isinstance(answer, types.InputRequiredResult):
            return answer
        if answer.is_error:
            raise MCPError(code, _text(answer.content))
        return answer.content


def _text(parts: Parts) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, types.TextContent))
