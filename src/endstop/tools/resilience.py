"""Retries, circuit breakers and rate limits. The last two count across all the runs of one process."""

import random
import threading
import time
from collections import deque
from dataclasses import KW_ONLY, dataclass

from endstop.core.errors import UsageError


@dataclass(frozen=True)
class Retry:
    """How to retry a failed call.

    Up to `attempts` tries in all. The wait is random, up to `first` seconds and then twice as long each time.
    """

    attempts: int = 3
    _: KW_ONLY
    first: float = 0.5
    longest: float = 30.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or self.first < 0 or self.longest < 0:
            raise UsageError(f"{self} needs at least one attempt, and waits from 0 up.")

    def wait(self, failures: int) -> float:
        return round(random.uniform(0, min(self.longest, self.first * 2 ** min(failures - 1, 30))), 3)


class Breaker:
    """A circuit breaker.

    After `failures` faults in a row, calls are denied for `seconds`. Then one is let through, and decides.

    A fault is a time-out, an undeclared exception or a `ToolError(retry=True)`. With `degrade`, a run that meets the
    open breaker can only read for the rest of its turn, and its answer comes as `degraded`. Tools may share a breaker.
    """

    def __init__(self, failures: int = 5, seconds: float = 30.0, *, degrade: bool = False) -> None:
        if failures < 1 or not seconds > 0:
            raise UsageError("A Breaker needs at least one failure, and seconds above 0.")
        self.failures, self.seconds, self.degrade = failures, seconds, degrade
        self._faults, self._until, self._mutex = 0, 0.0, threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._faults >= self.failures and time.monotonic() < self._until

    def enter(self) -> bool:
        """Whether an attempt may start. A trial keeps the breaker open for others until it has ended."""
        with self._mutex:
            if self.is_open:
                return False
            self._until = time.monotonic() + self.seconds
            return True

    def record(self, *, fault: bool) -> None:
        with self._mutex:
            self._faults, self._until = self._faults + 1 if fault else 0, time.monotonic() + self.seconds


class RateLimit:
    """A limit on how often a tool is called.

    At most `calls` attempts start in any `seconds`. A call waits its turn, or is denied after `longest` seconds.

    Tools may share a limit.
    """

    def __init__(self, calls: int, seconds: float, *, longest: float = 30.0) -> None:
        if calls < 1 or not seconds > 0 or longest < 0:
            raise UsageError("A RateLimit needs at least one call, seconds above 0, and a longest wait from 0 up.")
        self.calls, self.seconds, self.longest = calls, seconds, longest
        self._starts: deque[float] = deque(maxlen=calls)
        self._mutex = threading.Lock()

    def take(self) -> float:
        """0 if an attempt may start now, which is then counted. Otherwise the seconds until one might."""
        with self._mutex:
            now = time.monotonic()
            if len(self._starts) == self.calls and (wait := self._starts[0] + self.seconds - now) > 0:
                return wait
            self._starts.append(now)
            return 0.0
