"""A guard that learns checks from incidents, after AGrail (Luo et al., 2025)."""

from endstop.adaptive.check_store import Check, Checks
from endstop.adaptive.guard import AdaptiveGuard
from endstop.adaptive.incidents import Incident
from endstop.adaptive.learning import learn

__all__ = ["AdaptiveGuard", "Check", "Checks", "Incident", "learn"]
