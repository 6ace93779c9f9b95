"""Markov chains and decision processes, and a solver that gives only bounds which it has checked."""

from endstop.core.errors import missing_extra

try:
    import scipy  # noqa: F401
except ImportError:
    raise missing_extra("risk", "Solving Markov models") from None

from endstop.risk.markov.drn import read_drn, to_drn
from endstop.risk.markov.model import Markov
from endstop.risk.markov.prism import to_prism
from endstop.risk.markov.solver import Solution, solve

__all__ = ["Markov", "Solution", "read_drn", "solve", "to_drn", "to_prism"]
