"""Proofs about policies, for any model and runs of any length. Importing this loads Z3."""

from endstop.proof.checking import check
from endstop.proof.comparing import Diff, Difference, diff
from endstop.proof.drawing import Graph, graph
from endstop.proof.report import Finding, PropertyResult, Report
from endstop.proof.story import Event, Story

__all__ = [
    "Diff", "Difference", "Event", "Finding", "Graph", "PropertyResult", "Report", "Story", "check", "diff", "graph",
]  # fmt: skip
