"""The `endstop` command, and its way of showing a run, for programs of your own."""

import os
import sys

from endstop.core.lazy import lazy_exports

TYPE_CHECKING = False  # `typing` would add a fifth to the time of `endstop hook`, which runs for every tool call
if TYPE_CHECKING:
    from endstop.cli.interactive_decisions import decide_at_terminal
    from endstop.cli.timeline import Timeline, print_outcome
else:
    __getattr__, __dir__ = lazy_exports(
        __name__, {"interactive_decisions": "decide_at_terminal", "timeline": "Timeline print_outcome"}
    )

__all__ = ["Timeline", "decide_at_terminal", "print_outcome"]


def _dispatch(first: str) -> None:
    from importlib import import_module

    from endstop.cli.index import MODULES, overview
    from endstop.core.errors import UsageError, suggestion

    if first in ("", "--help", "-h", "help"):
        sys.stdout.write(overview())
        sys.exit(0 if first else 2)
    if first not in (*MODULES, "--version"):
        raise UsageError(f"There is no command {first!r}. {suggestion(first, MODULES)} `endstop --help` lists them.")
    from endstop.cli.app import app

    if first in MODULES:
        import_module(f"{__name__}.commands.{MODULES[first]}")
    try:
        app()
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer exits with 1, which here means a finding
            raise stop.__context__ from None
        raise


def _fail(message: str) -> None:
    from endstop.cli.terminal import errors, plain

    errors.print(plain("error: ", "bold red") + plain(message), soft_wrap=True)
    sys.exit(2)


def main() -> None:
    """Run the `endstop` command. Exits with 0, with 1 for a finding, with 2 for bad input, or with 130 after Ctrl-C."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 - it was closed, as by `>&-`
    if sys.argv[1:2] == ["hook"]:
        from endstop.hook import client

        if given := client.parse(sys.argv[2:]):
            sys.exit(client.run(*given))
    _run_command()


def _run_command() -> None:
    import errno

    from endstop.core.errors import EndstopError

    try:
        try:
            _dispatch("".join(sys.argv[1:2]))
        finally:
            sys.stdout.flush()
    except EndstopError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            if error.filename is None:
                raise
            _fail(f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if error.errno == errno.EPIPE:
            sys.exit(141)
        _fail("The disk is full. Free some space, and try again.")
