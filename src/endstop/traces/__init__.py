"""Recorded runs from any framework, as one `Trace` type, and their audit against a policy."""

from endstop.traces.audit import Auditor, Verdict
from endstop.traces.reading import read_traces
from endstop.traces.trace import Problem, RecordedCall, Result, Step, Trace

__all__ = ["Auditor", "Problem", "RecordedCall", "Result", "Step", "Trace", "Verdict", "read_traces"]
