"""A first policy from the tools that MCP servers list."""

from collections.abc import Sequence

from mcp import types

from endstop.core.errors import UsageError
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.proxy import connected
from endstop.integrations.mcp.upstream import Upstream, check_names
from endstop.traces.starter import Described, described_policy


async def starter_policy(addresses: Sequence[Address]) -> str:
    """No tool is called."""
    async with connected(upstreams := [Upstream(address) for address in addresses]):
        check_names(upstreams, lambda name: True)
    tools = {name: _described(tool) for each in upstreams for name, tool in each.tools.items() if name.strip()}
    if not tools:
        raise UsageError(f"The MCP server {addresses[0].name!r} lists no tools, so there is nothing to guard.")
    return described_policy(tools)


def _described(tool: types.Tool) -> Described:
    """A hint can make a tool a write, and never less than one. Otherwise it is only a comment."""
    hints = tool.annotations or types.ToolAnnotations()
    claims = {
        "read-only": hints.read_only_hint,
        "not read-only": hints.read_only_hint is False,
        "destructive": hints.destructive_hint,
        "idempotent": hints.idempotent_hint,
        "open to the outside world": hints.open_world_hint,
    }
    said = ", ".join(claim for claim, made in claims.items() if made)
    writes = bool(claims["not read-only"] or (claims["destructive"] and not claims["read-only"]))
    return Described(tool.input_schema, said and f"the server claims: {said}", "write" if writes else None)
