"""Commands that would show secrets without naming a file of them."""

import os
import re
from collections.abc import Iterator, Sequence

from endstop.coding import programs
from endstop.policy.shell import Command

ENVIRONMENT = "/proc/self/environ"

_SECRET = r"(api|access|secret|private)[_-]?key|secret|passw(or)?d|credential|_token\b"
_SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
_SECRET_VARIABLE = re.compile(rf"\$\{{?\w*({_SECRET})\w*+(?!:?\+)", re.IGNORECASE)  # ${KEY:+set} shows no value
_NARROWED = "-l -L -c -q --include --exclude --files-with-matches"


def exposed_by(command: Command, later: Sequence[Command]) -> Iterator[str]:
    """Words for what a command would show: the environment, or the `.env` files in a folder searched for secrets."""
    if _prints_secret_variables(command, later):
        yield ENVIRONMENT
    if command.program in ("grep", "egrep", "fgrep"):
        found = programs.arguments_of(command.program, command.args)
        patterns = found.values("-e --regexp") or found.operands[:1]
        if found.has("-r -R --recursive") and not found.has(_NARROWED) and any(map(_SECRET_NAME.search, patterns)):
            folders = found.operands[not found.has("-e --regexp") :] or ["."]
            yield from (os.path.join(folder, name) for folder in folders for name in (".env*", "*/.env*"))


def _prints_secret_variables(command: Command, later: Sequence[Command]) -> bool:
    operands = [arg for arg in command.args if not arg.startswith("-")]
    if command.program in ("echo", "printf"):
        return any(_SECRET_VARIABLE.search(arg) for arg in operands if arg in command.unknown)
    if command.program == "printenv" and operands:
        return any(map(_SECRET_NAME.search, operands))
    prints_all = command.program in ("env", "printenv", "export") or (command.program == "set" and not command.args)
    if not prints_all or operands:
        return False
    searches = (each for each in later if each.program in programs.SEARCHERS and command in each.inputs)
    return not any(
        "-v" not in each.flags and not re.search(rf"{_SECRET}|key|token", " ".join(each.args), re.I)
        for each in searches
    )
