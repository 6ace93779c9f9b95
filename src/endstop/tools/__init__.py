"""Tools: how a function or a schema becomes one, and how it is run."""

from endstop.tools.resilience import Breaker, RateLimit, Retry
from endstop.tools.tool import Tool, ToolContext, tool

__all__ = ["Breaker", "RateLimit", "Retry", "Tool", "ToolContext", "tool"]
