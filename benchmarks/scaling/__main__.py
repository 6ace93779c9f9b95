"""Each feature through each interface, at three sizes of its history: `python -m benchmarks.scaling [ROW...]`.

A journal of size n holds n short runs, and one run of n calls whose limits and shared state have n entries. A chat or a
hook's session has a tenth as many turns. The three sizes take turns, so that all meet the same load. Time is the median
CPU time of a call, in this process and every other that serves it, so this needs Linux. Memory is the most that a call
allocates or, where it has a process of its own, that process's size.

A ROW is any part of a name, such as `http`, `postgres` or `search`. Exits with 1 if a ratio is over 1.5.
"""

import argparse
import os
import platform
import sys
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scaling import adapters, patterns, processes, python, service  # noqa: F401 - each adds its rows
from benchmarks.scaling.journals import Journals
from benchmarks.scaling.measuring import ROWS, compare
from tests.servers import Absent

MOST_GROWTH = 1.5


def print_row(name, *cells):
    """One line of a Markdown table."""
    print(f"| {name:50} |", *(f"{cell:>12} |" for cell in cells), flush=True)


def report(name, times, memories):
    """Print a row, and give whether it is flat."""
    ratios = [max(figures) / figures[0] for figures in (times, memories)]
    cells = [f"{1000 * each:.3f}" for each in times], [f"{each / 1000:,.1f}" for each in (memories[0], memories[-1])]
    verdicts = [f"{ratio:.2f}{' over' * (ratio > MOST_GROWTH)}" for ratio in ratios]
    print_row(name, *cells[0], verdicts[0], *cells[1], verdicts[1])
    return max(ratios) <= MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--skip", action="append", default=[], metavar="ROW")
    parser.add_argument("--list", action="store_true", help="print the rows' names")
    parser.add_argument("--size", type=int, default=100, help="the smallest of the three")
    parser.add_argument("--seed", type=int, default=0, help="of the calls and the words")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the filled journals here, for the next time")
    options = parser.parse_args()
    wanted = [name for name in ROWS if any(part in name for part in options.rows or [""])]
    if not (names := [name for name in wanted if not any(part in name for part in options.skip)]):
        parser.error("no row has such a name; --list shows them")
    if options.list:
        return print(*names, sep="\n")
    sizes, missed = [options.size * factor for factor in (1, 10, 100)], []
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, seed {options.seed}\n")
    times, memories = [f"ms at {size:,}" for size in sizes], [f"kB at {size:,}" for size in (sizes[0], sizes[-1])]
    print_row("Call", *times, "Ratio", *memories, "Ratio")
    print_row("---", *["---:"] * 7)
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journals = stack.enter_context(Journals(folder.resolve(), sizes, options.seed))
        for name in names:
            try:
                missed += [] if report(name, *compare(ROWS[name], journals)) else [name]
            except (Absent, ModuleNotFoundError) as absent:
                print_row(name, f"skipped: {absent}")
            except Exception:
                traceback.print_exc()
                missed.append(name)
    print(f"\n{len(missed)} of {len(names)} rows failed or are over {MOST_GROWTH}", *missed, sep="\n  ")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
