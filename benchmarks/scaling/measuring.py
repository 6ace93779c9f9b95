"""The table of rows, and how one is measured."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from operator import truediv
from pathlib import Path
from typing import NamedTuple

ROWS = {}
FEWEST_ROUNDS, MOST_ROUNDS, SECONDS = 2, 21, 1.0


class Row(NamedTuple):
    """`prepare` takes a `Case`, and is a context that gives the call to time."""

    prepare: Callable
    on_postgres: bool
    per_item: bool


class Usage(NamedTuple):
    """What a call gives back if it started a process: that one's CPU seconds and largest size in bytes."""

    seconds: float
    size: int


def row(name, *, postgres=False, per_item=False):
    """Add a row, and with `postgres` a second. With `per_item`, the work is greater at each size by nature."""

    def add(prepare):
        shown = f"{name}, per item" if per_item else name
        ROWS[shown] = Row(contextmanager(prepare), False, per_item)
        if postgres:
            ROWS[f"{shown}, postgres"] = Row(contextmanager(prepare), True, per_item)
        return prepare

    return add


def cpu_of(pids):
    """Seconds that these processes have run. The clock's id is what `clock_getcpuclockid` would give."""
    total = 0
    for pid in pids:
        with suppress(OSError):  # it has ended
            total += time.clock_gettime(~pid << 3 | 2)
    return total


def resident_size(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmRSS"))


def seconds_of(call, case):
    others, began = cpu_of(case.pids), time.process_time()
    usage = call()
    own = time.process_time() - began
    if isinstance(usage, Usage):
        case.largest, own = usage.size, usage.seconds
    return own + max(cpu_of(case.pids) - others, 0)


def memory_of(call, case):
    if case.server or case.largest:
        return resident_size(case.server) if case.server else case.largest
    peaks = []
    while len(peaks) < 3 and sum(peaks) < 10**6:  # the least of three, since now and then a call doubles a table
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks)


def compare(row, journals):
    """The seconds of a call at each size, and its bytes."""
    with ExitStack() as stack:
        cases = [stack.enter_context(journals.case(size, row.on_postgres)) for size in journals.sizes]
        pairs = [(stack.enter_context(row.prepare(case)), case) for case in cases]
        for call, case in pairs:
            call()
            case.find_backends()
        gc.collect()
        gc.freeze()  # or one size would pay for a collection of what the others hold
        stack.callback(gc.unfreeze)
        rounds = []
        while len(rounds) < FEWEST_ROUNDS or (len(rounds) < MOST_ROUNDS and sum(map(sum, rounds)) < SECONDS):
            rounds.append([seconds_of(*pair) for pair in pairs])
        times, memories = map(statistics.median, zip(*rounds, strict=True)), [memory_of(*pair) for pair in pairs]
        items = journals.sizes if row.per_item else [1] * len(cases)
        return [list(map(truediv, figures, items)) for figures in (times, memories)]
