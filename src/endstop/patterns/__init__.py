"""Ways to reason. Each is `async def pattern(run, task)`."""

from endstop.patterns.react import react

__all__ = ["react"]
