"""Right-sizing: the class of automaton that an agent is held to, and the weakest that a task needs. This loads Z3."""

from endstop.sizing.agents import classify
from endstop.sizing.classes import Classification, Construct
from endstop.sizing.recommendation import Recommendation, recommend

__all__ = ["Classification", "Construct", "Recommendation", "classify", "recommend"]
