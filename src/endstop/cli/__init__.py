"""The `endstop` command."""

import errno
import os
import pkgutil
import sys
from importlib import import_module

from endstop.cli import commands
from endstop.cli.app import app
from endstop.cli.terminal import errors, plain
from endstop.core.errors import EndstopError


def main() -> None:
    """Exits with 0, with 1 for a finding, with 2 for bad input, or with 130 after Ctrl-C."""
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    app.registered_commands.sort(key=lambda command: command.rich_help_panel != "Run")  # where a newcomer begins
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except EndstopError as error:
        errors.print(plain("error: ", "bold red") + plain(str(error)), soft_wrap=True)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if error.errno == errno.EPIPE:
            sys.exit(141)
        errors.print(plain("error: ", "bold red") + plain("The disk is full. Free some space, and try again."))
        sys.exit(2)
