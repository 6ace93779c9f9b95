"""Searches over thoughts. One controller runs them all, and none can perform a write."""

from endstop.patterns.search.graph import Graph, graph_of_thoughts
from endstop.patterns.search.monte_carlo import lats
from endstop.patterns.search.settings import Control
from endstop.patterns.search.thoughts import Found, Thought
from endstop.patterns.search.tree import tree_of_thoughts

__all__ = ["Control", "Found", "Graph", "Thought", "graph_of_thoughts", "lats", "tree_of_thoughts"]
