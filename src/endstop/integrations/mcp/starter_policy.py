"""A first policy from the tools that MCP servers list."""

from collections.abc import Sequence

from mcp import types

from endstop.core.errors import UsageError
from endstop.core.results import ToolEffect
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.proxy import connected
from endstop.integrations.mcp.toolset import READ_RESOURCE
from endstop.integrations.mcp.upstream import Upstream, check_names
from endstop.traces.starter_policy import Described, described_policy, likely_effect, names_a_write


async def starter_policy(addresses: Sequence[Address]) -> str:
    """The text of a first policy for these servers. No tool is called."""
    async with connected(upstreams := [Upstream(address) for address in addresses]):
        check_names(upstreams, lambda name: True)
    tools = {name: _described(tool) for each in upstreams for name, tool in each.tools.items() if name.strip()}
    if any(each.capabilities.resources for each in upstreams):
        tools[READ_RESOURCE.name] = Described(READ_RESOURCE.input_schema, "REVIEW: lets any resource be read", "read")
    if not tools:
        raise UsageError(f"The MCP server {addresses[0].name!r} lists no tools, so there is nothing to guard.")
    return described_policy(tools)


def _described(tool: types.Tool) -> Described:
    """The tool with the effect that its hints suggest, marked for review wherever that is less than a write."""
    hints = tool.annotations or types.ToolAnnotations()
    claims = {
        "read-only": hints.read_only_hint,
        "not read-only": hints.read_only_hint is False,
        "destructive": hints.destructive_hint,
        "idempotent": hints.idempotent_hint,
        "open to the outside world": hints.open_world_hint,
    }
    said, effect = ", ".join(claim for claim, made in claims.items() if made), _hinted_effect(tool.name, hints)
    note = said and f"the server claims: {said}"
    if effect == "write" and hints.read_only_hint:
        return Described(tool.input_schema, f"REVIEW: {note}, which its name belies", effect)
    if effect is None:
        return Described(tool.input_schema, "REVIEW: guessed from its name", "read")
    return Described(tool.input_schema, note if effect == "write" else f"REVIEW: {note}", effect)


def _hinted_effect(name: str, hints: types.ToolAnnotations) -> ToolEffect | None:
    """The effect that a tool's hints give. `None` where the hints leave it open, and the name suggests a read."""
    if hints.read_only_hint:
        return "write" if names_a_write(name) else "read"
    if hints.read_only_hint is None and not hints.destructive_hint and likely_effect(name) == "read":
        return None
    return "idempotent" if hints.idempotent_hint else "write"
