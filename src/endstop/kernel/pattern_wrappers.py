"""Looks inside a pattern that wraps another."""

from functools import partial

from endstop.kernel.run import Pattern


def innermost(pattern: Pattern) -> Pattern:
    """What is inside wrappers such as `atomic(...)` and `partial(reflexion, pattern=...)`."""
    inner = pattern.keywords.get("pattern") if isinstance(pattern, partial) else getattr(pattern, "__wrapped__", None)
    return pattern if inner is None else innermost(inner)


def pattern_name(pattern: Pattern) -> str:
    """The name of a pattern's function, or else of its class."""
    function = pattern.func if isinstance(pattern, partial) else pattern
    return getattr(function, "__name__", type(function).__name__)
