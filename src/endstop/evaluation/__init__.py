"""Runs agents on a set of tasks, several times each, and compares them."""

from endstop.evaluation.answer_scoring import SCORERS, Scorer
from endstop.evaluation.episodes import Episode, Exchange, MadeCall
from endstop.evaluation.results import Comparison, Result, Trial
from endstop.evaluation.runner import evaluate
from endstop.evaluation.tasks import Task, load_tasks

__all__ = [
    "SCORERS", "Comparison", "Episode", "Exchange", "MadeCall", "Result", "Scorer", "Task", "Trial", "evaluate",
    "load_tasks",
]  # fmt: skip
