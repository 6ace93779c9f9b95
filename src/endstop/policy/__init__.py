"""The rule language: a loader, a typed intermediate form, and the state machine that runs it."""

from endstop.policy.changes import Change as Change
from endstop.policy.explanation import Evaluation
from endstop.policy.facts import FactCall, Unavailable
from endstop.policy.ir import Policy
from endstop.policy.loader import load_policy, parse_policy, restore_policy
from endstop.policy.machine import Attempt, Breach, Machine, Ruling
from endstop.policy.totals import Charge

__all__ = [
    "Attempt",
    "Breach",
    "Charge",
    "Evaluation",
    "FactCall",
    "Machine",
    "Policy",
    "Ruling",
    "Unavailable",
    "load_policy",
    "parse_policy",
    "restore_policy",
]
