"""Helpers for testing agents without a real model."""

from endstop.testing.models import FunctionModel, ScriptedModel, call

__all__ = ["FunctionModel", "ScriptedModel", "call"]
