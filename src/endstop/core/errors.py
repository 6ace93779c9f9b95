"""Every error that Endstop raises on purpose. Each says what was found, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class EndstopError(Exception):
    """The base of Endstop's errors. The message is meant for a person."""


class UsageError(EndstopError, ValueError):
    """An argument or a setting is wrong."""


class CodecError(UsageError):
    """A value has no JSON form, or is past a limit."""


class PolicyError(EndstopError):
    """A policy cannot be loaded, or does not fit the run that it is applied to."""


class JournalError(EndstopError):
    """The journal cannot be read or written. What it already holds is intact, unless the message says otherwise."""


class RunBusy(EndstopError):
    """Another live process, thread or task owns the run."""


class Diverged(EndstopError):
    """The agent now asks for something other than what its journal recorded."""


class StepError(EndstopError):
    """The function given to `run.step` raised. A replay raises this again, with the same text."""


class ToolError(Exception):
    """Raised by a tool to say that nothing happened. The model reads the message.

    `retry` says that the cause may pass. The call is then tried again, if the tool has a `Retry`, and counts against
    its `Breaker`.
    """

    def __init__(self, *args: object, retry: bool = False) -> None:
        super().__init__(*args)
        self.retry = retry


class PartialFailure(ToolError):
    """An error that may have come after part of the work. The call has failed, but keeps its part of each limit."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the right one."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    more = ", ..." if len(names) > 20 else ""
    return f"Expected one of: {', '.join(names[:20])}{more}." if names else "There are none."


def missing_extra(extra: str, feature: str) -> UsageError:
    return UsageError(
        f"{feature} needs Endstop's {extra!r} extra. In a clone of Endstop, run: pip install '.[{extra}]'"
    )
