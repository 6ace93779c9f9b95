"""What a plant must offer, and the checks on the numbers that cross to it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeGuard

from endstop.core.errors import ToolError, UsageError

State = Mapping[str, float]
Command = Mapping[str, float]
Ranges = Mapping[str, tuple[float, float]]
Dynamics = Callable[[State, Command, float], State]  # the state after so many seconds of a command


@dataclass(frozen=True)
class Reading:
    """One measurement of the plant's state.

    `at` is when the oldest of the values was measured, on the plant's clock.
    """

    values: State
    at: float


class Plant(Protocol):
    """A driver. Only the safety layer should hold it. Several threads call it, but `apply` one at a time."""

    def now(self) -> float:
        """Seconds on a clock that never runs backwards."""

    def sense(self) -> Reading: ...

    def apply(self, command: Command, until: float) -> None:
        """Send a command.

        Must not block. If no other command has come by `until`, the device is to go to its safe state unaided.
        """


class Refused(ToolError):
    """A request was refused, and nothing was sent to the plant. Inside a tool, it is that tool's failure."""


def is_number(value: object) -> TypeGuard[float]:
    """Finite, and not a bool. Exact types only, since a subclass can compare as it likes."""
    return (type(value) is float or type(value) is int) and abs(value) <= sys.float_info.max


def require_positive(**settings: object) -> None:
    for name, value in settings.items():
        if not (is_number(value) and value > 0):
            raise UsageError(f"`{name}` is {value!r}. Give a finite number above 0.")


def checked_ranges(ranges: Ranges, what: str) -> dict[str, tuple[float, float]]:
    for name, ends in ranges.items():
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(map(is_number, ends))
        if not (is_pair and ends[0] <= ends[1]):
            raise UsageError(f"The {what} of {name} is {ends!r}. Give two finite numbers, as (lowest, highest).")
    return {name: (low, high) for name, (low, high) in ranges.items()}


def outside(command: Command, ranges: Ranges) -> str:
    """Why the command does not set exactly these actuators, each within its range, or ""."""
    if command.keys() != ranges.keys():
        return f"It must set exactly: {', '.join(ranges)}."
    for name, (low, high) in ranges.items():
        if not (is_number(command[name]) and low <= command[name] <= high):
            return f"{name} must be a number from {low:g} to {high:g}."
    return ""
