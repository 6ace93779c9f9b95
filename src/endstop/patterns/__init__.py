"""Ways to reason. Each is `async def pattern(run, task)`, and is loaded when it is first used."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from endstop.patterns.atomic import atomic
from endstop.patterns.react import react

if TYPE_CHECKING:
    from endstop.patterns.consistency import self_consistency
    from endstop.patterns.deliberate import deliberate
    from endstop.patterns.mrkl import Expert, mrkl
    from endstop.patterns.plans import Plan, PlanStep
    from endstop.patterns.prompted import chain_of_thought, direct, few_shot, plan_and_solve
    from endstop.patterns.rag import rag
    from endstop.patterns.refine import self_refine
    from endstop.patterns.reflexion import reflexion
    from endstop.patterns.rewoo import rewoo
    from endstop.patterns.search import graph_of_thoughts, lats, tree_of_thoughts
    from endstop.patterns.self_ask import self_ask

__all__ = [
    "Expert", "Plan", "PlanStep", "atomic", "chain_of_thought", "deliberate", "direct", "few_shot", "graph_of_thoughts",
    "lats", "mrkl", "plan_and_solve", "rag", "react", "reflexion", "rewoo", "self_ask", "self_consistency",
    "self_refine", "tree_of_thoughts",
]  # fmt: skip

_MODULES = {
    "consistency": ("self_consistency",),
    "deliberate": ("deliberate",),
    "mrkl": ("Expert", "mrkl"),
    "plans": ("Plan", "PlanStep"),
    "prompted": ("chain_of_thought", "direct", "few_shot", "plan_and_solve"),
    "rag": ("rag",),
    "refine": ("self_refine",),
    "reflexion": ("reflexion",),
    "rewoo": ("rewoo",),
    "search": ("graph_of_thoughts", "lats", "tree_of_thoughts"),
    "self_ask": ("self_ask",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Python binds each submodule here as it loads, which would hide a pattern of the same name.
        if name not in _HOMES or not isinstance(value, ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
