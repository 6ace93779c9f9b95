"""Endstop runs LLM agents behind rules they cannot break.

The public API is the `__all__` of the packages that docs/python.md lists. Every other module and name is internal.
"""

from endstop.core.lazy import lazy_exports

TYPE_CHECKING = False  # `typing` would add a fifth to the time of `endstop hook`, which runs for every tool call
if TYPE_CHECKING:
    from endstop.core import events
    from endstop.core.budget import Budget
    from endstop.core.decisions import Answer, Approve, Decision, Reject, Resolve
    from endstop.core.effects import UNKNOWN, ToolCall
    from endstop.core.errors import (
        Diverged,
        EndstopError,
        JournalError,
        PolicyError,
        RunBusy,
        StepError,
        ToolError,
        UsageError,
    )
    from endstop.core.messages import Call, Image, Message, Reasoning, Text
    from endstop.core.model import Model, ModelError, ModelRequest, Options, Price, Reply
    from endstop.core.note_graphs import graphs
    from endstop.core.outcome import BudgetExceeded, Outcome, Pending, RolledBack, Stop, Usage, Why
    from endstop.core.results import ToolResult
    from endstop.core.version import __version__
    from endstop.kernel.guard import Guard, Verdict
    from endstop.kernel.run import Run
    from endstop.policy import Policy, load_policy, parse_policy
    from endstop.runtime.agent import Agent
    from endstop.runtime.gate import Gate, Waiting
    from endstop.runtime.runs import Runs
    from endstop.runtime.streaming import stream
    from endstop.runtime.tool_search import ToolSearch
    from endstop.tools import Breaker, RateLimit, Retry, Tool, ToolContext, tool
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "core": "events",
            "core.budget": "Budget",
            "core.decisions": "Answer Approve Decision Reject Resolve",
            "core.effects": "UNKNOWN ToolCall",
            "core.errors": "Diverged EndstopError JournalError PolicyError RunBusy StepError ToolError UsageError",
            "core.note_graphs": "graphs",
            "kernel.guard": "Guard Verdict",
            "core.messages": "Call Image Message Reasoning Text",
            "core.model": "Model ModelError ModelRequest Options Price Reply",
            "core.outcome": "BudgetExceeded Outcome Pending RolledBack Stop Usage Why",
            "core.version": "__version__",
            "core.results": "ToolResult",
            "kernel.run": "Run",
            "policy": "Policy load_policy parse_policy",
            "runtime.agent": "Agent",
            "runtime.gate": "Gate Waiting",
            "runtime.tool_search": "ToolSearch",
            "runtime.runs": "Runs",
            "runtime.streaming": "stream",
            "tools": "Breaker RateLimit Retry Tool ToolContext tool",
        },
    )

__all__ = [
    "UNKNOWN", "Agent", "Answer", "Approve", "Breaker", "Budget", "BudgetExceeded", "Call", "Decision", "Diverged",
    "EndstopError", "Gate", "Guard", "Image", "JournalError", "Message", "Model", "ModelError", "ModelRequest",
    "Options", "Outcome", "Pending", "Policy", "PolicyError", "Price", "RateLimit", "Reasoning", "Reject", "Reply",
    "Resolve", "Retry", "RolledBack", "Run", "RunBusy", "Runs", "StepError", "Stop", "Text", "Tool", "ToolCall",
    "ToolContext", "ToolError", "ToolResult", "ToolSearch", "Usage", "UsageError", "Verdict", "Waiting", "Why",
    "__version__", "events", "graphs", "load_policy", "parse_policy", "stream", "tool",
]  # fmt: skip
