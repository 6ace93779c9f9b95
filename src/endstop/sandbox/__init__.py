"""Runs programs that a model wrote, with no files and no network, and keeps those that proved useful."""

from endstop.sandbox.execution import Execution, Sandbox
from endstop.sandbox.skill_library import SkillLibrary
from endstop.sandbox.skills import Skill

__all__ = ["Execution", "Sandbox", "Skill", "SkillLibrary"]
