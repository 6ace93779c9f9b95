"""The files that a command lists, for a later `xargs` or for `find -exec`."""

import os
from collections.abc import Iterator
from itertools import takewhile

from endstop.coding import programs
from endstop.policy.shell import Command

SOME = "…"  # stands for some of a folder's files

_FILTERS = ("sort", "uniq", "head", "tail", "grep", "xargs")  # they pass on some of the names that they are given
_ACTIONS = ("-exec", "-execdir", "-delete", "-print0")
_MATCHING_ALL = {"-type", "f", "-depth", "-mindepth", "1"}


def lister_of(command: Command) -> Command | None:
    """The one command that a pipeline's names come from, if all between only filter them."""
    sources = [each for each in command.inputs if each.program not in _FILTERS or _is_listing_search(each)]
    return sources[0] if len(sources) == 1 else None


def listed_by(command: Command) -> list[str]:
    """Words that stand for the files that a command lists. Empty if it is not known to list files."""
    if _is_listing_search(command):
        places = [use.word for use in programs.uses(command.program, command.args) if "*" not in use.word]
        return [place if os.path.splitext(place)[1] else os.path.join(place, SOME) for place in places or ["."]]
    if command.program == "git" and command.args[:1] == ("ls-files",):
        return [SOME]
    return _found(command.args) if command.program == "find" else []


def _is_listing_search(command: Command) -> bool:
    return command.program in programs.SEARCHERS and "-l" in command.flags


def _found(args: tuple[str, ...]) -> list[str]:
    args = args[1:] if args[:1] in (("-H",), ("-L",), ("-P",)) else args
    starts = list(takewhile(lambda arg: not arg.startswith(("-", "(", "!")), args))
    tests = list(takewhile(lambda arg: arg not in _ACTIONS, args[len(starts) :]))
    if set(tests) <= _MATCHING_ALL:
        return starts or ["."]
    return [os.path.join(start, name) for start in starts or ["."] for name in list(_names(tests)) or [SOME]]


def _names(tests: list[str]) -> Iterator[str]:
    """The names that `find` is to look for, less those that it is to leave out."""
    padded = ["", *tests, "", ""]
    for before, test, name, after in (padded[at : at + 4] for at in range(len(tests))):
        if test in ("-name", "-iname") and before not in ("!", "-not") and after != "-prune":
            yield name
