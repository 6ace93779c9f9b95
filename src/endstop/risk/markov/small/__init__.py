"""The same method in plain Python, for models so small that calling numpy and scipy costs more than the work.

It gives narrow bounds that it has checked, or nothing, and then the general solver takes over.
"""

from endstop.risk.markov.small.solver import bounds

__all__ = ["bounds"]
