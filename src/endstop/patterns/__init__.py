"""Ways to reason. Each is `async def pattern(run, task)`."""

from endstop.patterns.atomic import atomic
from endstop.patterns.react import react

__all__ = ["atomic", "react"]
