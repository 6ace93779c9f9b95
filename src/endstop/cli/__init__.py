"""The `endstop` command."""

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
    try:
        app()
    except EndstopError as error:
        errors.print(plain("error: ", "bold red") + plain(str(error)), soft_wrap=True)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
