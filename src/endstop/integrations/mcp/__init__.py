"""The Model Context Protocol: a server's tools for an agent, and the gate as a proxy in front of servers."""

from importlib.util import find_spec

from endstop.core.errors import missing_extra

if find_spec("mcp") is None:
    raise missing_extra("mcp", "MCP")

from endstop.integrations.mcp.toolset import MCPTools

__all__ = ["MCPTools"]
