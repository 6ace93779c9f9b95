"""Regular expressions, through RE2, which matches in linear time."""

from collections.abc import Callable

from endstop.core.codec import to_bytes
from endstop.policy.values import Unevaluable


def compile_pattern(pattern: str, *, dot_matches_newline: bool = False) -> Callable[[str], bool]:
    """A test of a whole text. It raises `ValueError` for a pattern that RE2 cannot take."""
    import re2

    options = re2.Options()
    options.log_errors, options.dot_nl = False, dot_matches_newline
    try:
        compiled = re2.compile(to_bytes(pattern), options)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None
    return lambda text: compiled.fullmatch(text.encode()) is not None


def compile_matches(pattern: str) -> Callable[[str], bool]:
    """`matches`, which has no answer where that depends on whether `.` matches a line break.

    `(?s)` and `(?-s)` override RE2's option, so the two readings of a pattern that chooses always agree.
    """
    narrow, wide = compile_pattern(pattern), compile_pattern(pattern, dot_matches_newline=True)

    def matches(text: str) -> bool:
        found = narrow(text)
        if not found and "\n" in text and wide(text):
            raise Unevaluable("the text has a line break, and the pattern has neither (?s) nor (?-s)")
        return found

    return matches
