"""Recorded runs from any framework, as one `Trace` type, and their audit against a policy."""

from endstop.traces.audit import Auditor, Verdict
from endstop.traces.reading import read_traces
from endstop.traces.trace import Problem, Result, Step, ToolCall, Trace

__all__ = ["Auditor", "Problem", "Result", "Step", "ToolCall", "Trace", "Verdict", "read_traces"]
