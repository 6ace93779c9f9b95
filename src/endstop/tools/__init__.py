"""Tools: how a function or a schema becomes one, and how it is run."""

from endstop.tools.tool import Retry, Tool, ToolContext, tool

__all__ = ["Retry", "Tool", "ToolContext", "tool"]
