"""Ready-made guards."""

from endstop.guards.content import from_policy, moderation
from endstop.guards.progress import NoProgress

__all__ = ["NoProgress", "from_policy", "moderation"]
