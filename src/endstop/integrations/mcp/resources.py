"""Reading a resource is a call of the tool `resources.read`. Otherwise it would be a way round the policy."""

from collections.abc import Awaitable, Callable

from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT

from endstop.core.codec import Json
from endstop.integrations.mcp.approvals import Context
from endstop.integrations.mcp.guarded import GuardedTools
from endstop.integrations.mcp.results import refusal
from endstop.integrations.mcp.toolset import READ_RESOURCE
from endstop.tools.ready.addresses import has_dot_segments


class GuardedResources:
    def __init__(self, tools: GuardedTools) -> None:
        self._tools = tools

    def are_shown(self, context: Context) -> bool:
        """Whether the caller may be told which resources there are."""
        return bool(self._tools.catalog.visible([READ_RESOURCE.name], self._tools.connections.caller(context)))

    async def read(
        self,
        context: Context,
        params: types.ReadResourceRequestParams,
        fetch: Callable[[str], Awaitable[types.ReadResourceResult]],
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        code = types.INVALID_PARAMS
        if has_dot_segments(params.uri):
            raise MCPError(code, "The URI has . or .. in its path, so no rule can tell what it names. Leave them out.")

        async def send(args: dict[str, Json], key: str, progress: ProgressFnT | None) -> types.CallToolResult:
            nonlocal code
            try:
                contents = (await fetch(args["uri"])).contents
            except MCPError as error:
                code = error.code
                return refusal(error.message)
            return types.CallToolResult(content=[types.EmbeddedResource(resource=each) for each in contents])

        listed = self._tools.catalog.entry(READ_RESOURCE.name, None, READ_RESOURCE, send)
        answer = await self._tools.through_gate(context, params, READ_RESOURCE.name, {"uri": params.uri}, listed)
        if isinstance(answer, types.InputRequiredResult):
            return answer
        text = "\n".join(part.text for part in answer.content if isinstance(part, types.TextContent))
        if answer.is_error:
            raise MCPError(code, text)
        contents = [part.resource for part in answer.content if isinstance(part, types.EmbeddedResource)]
        if text and not contents:  # a guard has changed it
            contents = [types.TextResourceContents(uri=params.uri, text=text)]
        return types.ReadResourceResult(contents=contents)
