"""The files that a command lists, for a later `xargs`, for `find -exec` or in a substitution."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from endstop.coding import programs
from endstop.policy.shell import Command, parse_commands

SOME = "…"  # stands for some of a folder's files

_FILTERS = ("sort", "uniq", "head", "tail", "grep", "xargs")  # they pass on some of the names that they are given
_ACTIONS = ("-exec", "-execdir", "-delete", "-print0")
_SUBSTITUTION = re.compile(r"\$\(([^$`()]*)\)")
_MATCHING_ALL = {"-type", "f", "d", "-depth", "-mindepth", "-maxdepth", *"123456789"}


def lister_of(pipeline: Sequence[Command]) -> Command | None:
    """The one command that a pipeline's names come from, if all the others only filter them."""
    sources = [each for each in pipeline if each.program not in _FILTERS or _is_listing_search(each)]
    return sources[0] if len(sources) == 1 else None


def substituted_lister(word: str) -> Command | None:
    """The one command that the names in a word such as `$(find ...)` come from."""
    commands = parse_commands(found[1]) if (found := _SUBSTITUTION.fullmatch(word)) else ()
    is_pipeline = commands and len(commands[-1].inputs) == len(commands) - 1
    return lister_of(commands) if is_pipeline else None


def listed_by(command: Command) -> list[str]:
    """Words that stand for the files that a command lists. Empty if it is not known to list files."""
    if _is_listing_search(command):
        places = [use.word for use in programs.uses(command.program, command.args) if "*" not in use.word]
        return [place if os.path.splitext(place)[1] else os.path.join(place, SOME) for place in places or ["."]]
    if command.program == "git":
        is_diff = command.args[:1] == ("diff",) and "--name-only" in command.flags and "--no-index" not in command.flags
        return [SOME] if is_diff or command.args[:1] == ("ls-files",) else []
    return _found(command.args) if command.program == "find" else []


def _is_listing_search(command: Command) -> bool:
    return command.program in programs.SEARCHERS and "-l" in command.flags


def _found(args: tuple[str, ...]) -> list[str]:
    args = args[1:] if args[:1] in (("-H",), ("-L",), ("-P",)) else args
    starts = list(takewhile(lambda arg: not arg.startswith(("-", "(", "!")), args))
    tests = list(takewhile(lambda arg: arg not in _ACTIONS, args[len(starts) :]))
    # To leave some names out still takes all the others.
    excepted = {at + step for at, test in enumerate(tests) if test in ("!", "-not") for step in range(3)}
    if all(test in _MATCHING_ALL or at in excepted for at, test in enumerate(tests)):
        return starts or ["."]
    return [os.path.join(start, name) for start in starts or ["."] for name in list(_names(tests)) or [SOME]]


def _names(tests: list[str]) -> Iterator[str]:
    """The names that `find` is to look for, less those that it is to leave out."""
    # What is pruned is left out only if the action belongs to a later alternative.
    pruned = [at + 2 for at, pair in enumerate(pairwise(tests)) if pair in (("-prune", "-o"), ("-prune", "-or"))]
    tests = tests[max(pruned, default=0) :]
    for before, test, name in zip(["", *tests], tests, tests[1:], strict=False):
        if test in ("-name", "-iname") and before not in ("!", "-not"):
            yield name
