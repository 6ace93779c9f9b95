"""Ways to reason. Each is `async def pattern(run, task)`, and is loaded when it is first used."""

from typing import TYPE_CHECKING

from endstop.core.lazy import lazy_exports
from endstop.core.messages import correction
from endstop.patterns.methods.atomic import atomic
from endstop.patterns.methods.react import react

if TYPE_CHECKING:
    from endstop.models.local.reranker import CrossEncoder
    from endstop.patterns.methods.code_actions import code_actions
    from endstop.patterns.methods.consistency import self_consistency
    from endstop.patterns.methods.deliberate import deliberate
    from endstop.patterns.methods.long_term_memory import with_memory
    from endstop.patterns.methods.mrkl import Expert, mrkl
    from endstop.patterns.methods.paging import paging
    from endstop.patterns.methods.pal import pal
    from endstop.patterns.methods.prompting import chain_of_thought, direct, few_shot, plan_and_solve
    from endstop.patterns.methods.rag import rag
    from endstop.patterns.methods.refine import self_refine
    from endstop.patterns.methods.reflexion import reflexion
    from endstop.patterns.methods.rewoo import rewoo
    from endstop.patterns.methods.self_ask import self_ask
    from endstop.patterns.methods.toolformer import toolformer
    from endstop.patterns.methods.voyager import voyager
    from endstop.patterns.methods.working_memory import working_memory
    from endstop.patterns.plans import Plan, PlanStep
    from endstop.patterns.prompts import ask_typed
    from endstop.patterns.search import Control, Found, Graph, Thought, graph_of_thoughts, lats, tree_of_thoughts
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "methods.code_actions": "code_actions",
            "methods.consistency": "self_consistency",
            "methods.deliberate": "deliberate",
            "methods.long_term_memory": "with_memory",
            "methods.mrkl": "Expert mrkl",
            "methods.paging": "paging",
            "methods.pal": "pal",
            "methods.prompting": "chain_of_thought direct few_shot plan_and_solve",
            "methods.rag": "CrossEncoder rag",
            "methods.refine": "self_refine",
            "methods.reflexion": "reflexion",
            "methods.rewoo": "rewoo",
            "methods.self_ask": "self_ask",
            "methods.toolformer": "toolformer",
            "methods.voyager": "voyager",
            "methods.working_memory": "working_memory",
            "plans": "Plan PlanStep",
            "prompts": "ask_typed",
            "search": "Control Found Graph Thought graph_of_thoughts lats tree_of_thoughts",
        },
    )

__all__ = [
    "Control", "CrossEncoder", "Expert", "Found", "Graph", "Plan", "PlanStep", "Thought", "ask_typed", "atomic",
    "chain_of_thought", "code_actions", "correction", "deliberate", "direct", "few_shot", "graph_of_thoughts", "lats",
    "mrkl", "paging", "pal", "plan_and_solve", "rag", "react", "reflexion", "rewoo", "self_ask", "self_consistency",
    "self_refine", "toolformer", "tree_of_thoughts", "voyager", "with_memory", "working_memory",
]  # fmt: skip
