"""Ready-made guards."""

from endstop.guards.content import moderation
from endstop.guards.progress import NoProgress

__all__ = ["NoProgress", "moderation"]
