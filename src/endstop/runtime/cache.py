"""A bounded cache of runs at rest. Losing one costs the time to read it again, and changes nothing else."""

import random
import threading
from typing import Generic, TypeVar

from endstop.runtime.engine.log import Log

T = TypeVar("T")

CACHED_EVENTS = 300_000
BYTES_PER_EVENT = 400  # of stored text, which in a cached run takes about as much memory as an event
_EMPTY_RUN = 20  # a run's own folds take about as much memory as this many events
_QUICK_TO_READ = 50  # events, which take about as long to fold as one call takes to make


def is_worth_keeping(log: Log) -> bool:
    """Whether to cache a run.

    Most runs that have stopped are never called again, and would fill the cache. A long one may be a chat.
    """
    return not log.ledger.stopped or log.ledger.seq >= _QUICK_TO_READ


class RunCache(Generic[T]):
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._runs: list[tuple[str, T, int]] = []
        self._places: dict[str, int] = {}
        self._events = 0

    def take(self, run_id: str) -> T | None:
        with self._mutex:
            return self._remove(self._places[run_id]) if run_id in self._places else None

    def put(self, run_id: str, run: T, events: int) -> None:
        """Keep a run that takes about as much memory as so many events."""
        events = min(events, CACHED_EVENTS // 4)  # or two very long runs would push each other out at every call
        with self._mutex:
            if run_id in self._places:
                self._remove(self._places[run_id])
            # At random, since runs that take turns would each push out the next in line.
            while self._runs and self._events + events > CACHED_EVENTS:
                self._remove(random.randrange(len(self._runs)))
            self._places[run_id] = len(self._runs)
            self._runs.append((run_id, run, events + _EMPTY_RUN))
            self._events += events + _EMPTY_RUN

    def _remove(self, place: int) -> T:
        (run_id, run, events), last = self._runs[place], self._runs[-1]
        self._runs[place], self._places[last[0]] = last, place
        del self._runs[-1], self._places[run_id]
        self._events -= events
        return run
