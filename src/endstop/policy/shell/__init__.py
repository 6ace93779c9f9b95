"""`commands`: the simple commands that a shell text would run. Nothing here runs any.

Whatever bash runs is listed, or some command is not `literal`. A program is taken at its word: what `make` or
`python -c` goes on to run is not shell text.
"""

from endstop.policy.shell.commands import Command, parse_commands

__all__ = ["Command", "parse_commands"]
