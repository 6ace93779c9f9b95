"""Proofs about policies, for any model and runs of any length. Importing this loads Z3."""

from endstop.proof.comparison import Diff, Difference, diff
from endstop.proof.example_runs import Event, Story
from endstop.proof.graphs import Graph, graph
from endstop.proof.report import Finding, PropertyResult, Report
from endstop.proof.verdicts import check

__all__ = [
    "Diff", "Difference", "Event", "Finding", "Graph", "PropertyResult", "Report", "Story", "check", "diff", "graph",
]  # fmt: skip
