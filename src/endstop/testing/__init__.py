"""Helpers for testing agents without a real model."""

from endstop.testing.models import FunctionModel, Said, ScriptedModel, call
from endstop.testing.recordings import recorded_runs, replay

__all__ = ["FunctionModel", "Said", "ScriptedModel", "call", "recorded_runs", "replay"]
