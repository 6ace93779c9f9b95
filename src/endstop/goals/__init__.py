"""Goals, and a belief-desire-intention pattern that pursues them."""

from endstop.goals.bdi import BDI
from endstop.goals.beliefs import Beliefs, Evidence, Percept
from endstop.goals.intentions import Action, Intention, Recipe, approved_by, overdue
from endstop.goals.manager import Goal, GoalKind, GoalManager, Request
from endstop.goals.reflexes import Reflex

__all__ = [
    "BDI", "Action", "Beliefs", "Evidence", "Goal", "GoalKind", "GoalManager", "Intention", "Percept", "Recipe",
    "Reflex", "Request", "approved_by", "overdue",
]  # fmt: skip
