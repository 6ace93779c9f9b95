"""Files that a command writes beside what it prints."""

import os
from collections.abc import Callable, Iterable
from typing import IO

from endstop.cli.terminal import errors, plain
from endstop.core.errors import UsageError


def check_outputs(paths: Iterable[str | None], inputs: list[str]) -> None:
    """Check that the output files can be written, before the work and not after it."""
    taken: set[str] = set()
    for path in (each for each in paths if each is not None):
        if not path or os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise UsageError(f"Cannot write the report {path!r}: give the name of a file in a folder that exists.")
        if (real := os.path.realpath(path)) in map(os.path.realpath, inputs):
            raise UsageError(f"The report {path!r} would overwrite one of the inputs. Give it another name.")
        if real in taken:
            raise UsageError(f"Two options both name {path!r}. Give each report a file of its own.")
        taken.add(real)


def save_report(path: str, write: Callable[[IO[str]], object]) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            write(file)
    except OSError as error:
        raise UsageError(f"Cannot write the report {path!r}: {error.strerror}.") from None
    errors.print(plain(f"Wrote {path}"), soft_wrap=True)
