"""Ready-made guards."""

from endstop.guards.progress import NoProgress

__all__ = ["NoProgress"]
