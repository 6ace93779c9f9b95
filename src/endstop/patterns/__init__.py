"""Ways to reason. Each is `async def pattern(run, task)`, and is loaded when it is first used."""

from typing import TYPE_CHECKING

from endstop.core.lazy import load_on_use
from endstop.core.messages import correction
from endstop.patterns.atomic import atomic
from endstop.patterns.react import react

if TYPE_CHECKING:
    from endstop.models.local.reranker import CrossEncoder
    from endstop.patterns.code_actions import code_actions
    from endstop.patterns.consistency import self_consistency
    from endstop.patterns.deliberate import deliberate
    from endstop.patterns.long_term_memory import with_memory
    from endstop.patterns.mrkl import Expert, mrkl
    from endstop.patterns.paging import paging
    from endstop.patterns.pal import pal
    from endstop.patterns.plans import Plan, PlanStep
    from endstop.patterns.prompting import chain_of_thought, direct, few_shot, plan_and_solve
    from endstop.patterns.prompts import ask_typed
    from endstop.patterns.rag import rag
    from endstop.patterns.refine import self_refine
    from endstop.patterns.reflexion import reflexion
    from endstop.patterns.rewoo import rewoo
    from endstop.patterns.search import Control, Found, Graph, Thought, graph_of_thoughts, lats, tree_of_thoughts
    from endstop.patterns.self_ask import self_ask
    from endstop.patterns.toolformer import toolformer
    from endstop.patterns.voyager import voyager
    from endstop.patterns.working_memory import working_memory

__all__ = [
    "Control", "CrossEncoder", "Expert", "Found", "Graph", "Plan", "PlanStep", "Thought", "ask_typed", "atomic",
    "chain_of_thought", "code_actions", "correction", "deliberate", "direct", "few_shot", "graph_of_thoughts", "lats",
    "mrkl", "paging", "pal", "plan_and_solve", "rag", "react", "reflexion", "rewoo", "self_ask", "self_consistency",
    "self_refine", "toolformer", "tree_of_thoughts", "voyager", "with_memory", "working_memory",
]  # fmt: skip

load_on_use(
    __name__,
    {
        "code_actions": "code_actions",
        "consistency": "self_consistency",
        "deliberate": "deliberate",
        "mrkl": "Expert mrkl",
        "paging": "paging",
        "plans": "Plan PlanStep",
        "pal": "pal",
        "prompting": "chain_of_thought direct few_shot plan_and_solve",
        "prompts": "ask_typed",
        "rag": "CrossEncoder rag",
        "long_term_memory": "with_memory",
        "refine": "self_refine",
        "reflexion": "reflexion",
        "rewoo": "rewoo",
        "search": "Control Found Graph Thought graph_of_thoughts lats tree_of_thoughts",
        "self_ask": "self_ask",
        "toolformer": "toolformer",
        "voyager": "voyager",
        "working_memory": "working_memory",
    },
)
