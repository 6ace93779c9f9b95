"""The rule language: a loader, a typed intermediate form, and the state machine that runs it."""

from endstop.policy.ir import Policy
from endstop.policy.loader import load_policy, parse_policy
from endstop.policy.machine import Attempt, Breach, Machine, Ruling

__all__ = ["Attempt", "Breach", "Machine", "Policy", "Ruling", "load_policy", "parse_policy"]
