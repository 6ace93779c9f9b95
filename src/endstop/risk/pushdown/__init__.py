"""Probabilistic pushdown models: an agent with sub-tasks that may call each other to any depth."""

import endstop.risk.markov  # noqa: F401 - says which extra is missing
from endstop.risk.pushdown.model import Move, Pushdown
from endstop.risk.pushdown.queries import Answer, expected_cost, reachability, termination

__all__ = ["Answer", "Move", "Pushdown", "expected_cost", "reachability", "termination"]
