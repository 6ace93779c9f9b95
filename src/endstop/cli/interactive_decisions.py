"""Asks the person at the terminal to settle what a run waits for."""

import getpass
import sys
import termios
from collections.abc import Mapping
from contextlib import suppress

from endstop.cli.options import parse_json
from endstop.cli.terminal import out, plain
from endstop.cli.timeline import print_pending
from endstop.core.decisions import Answer, Approve, Decision, Reject, Resolve
from endstop.core.errors import UsageError
from endstop.core.outcome import Pending
from endstop.runtime.runs import Runs


def at_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "terminal"


def decide_at_terminal(runs: Runs, pending: Pending) -> bool:
    """Ask whoever is at the terminal, and record their login name. `False` if nobody is, or they leave it for later."""
    return at_terminal() and settle(runs, pending, login_name())


def settle(runs: Runs, pending: Pending, by: str) -> bool:
    """Ask the person about one pending item, and give whether it is no longer pending.

    No lock is held meanwhile, so someone elsewhere may decide first.
    """
    out.print()
    print_pending(pending)
    while True:
        with suppress(termios.error, OSError):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        try:
            if (decision := _ask(pending, by)) is None:
                return False
            runs.decide(pending.run_id, pending.id, decision)
        except EOFError:
            out.print()
            return False
        except UsageError as error:
            out.print(plain(error, "red"), soft_wrap=True)
            if pending.kind == "doubt" and pending in runs.get(pending.run_id).pending:
                continue
        return True


def _ask(pending: Pending, by: str) -> Decision | None:
    if pending.kind == "question":
        text = input("Your answer (Enter leaves it for later): ").strip()
        return Answer(text, by=by) if text else None
    choice = _choose(f"Approve as {by}?" if pending.kind == "approval" else "Did it happen?")
    if choice is None:
        return None
    if pending.kind == "approval":
        return Approve(by) if choice else Reject(by, input("Reason, for the model (optional): ").strip())
    result = input("Its result, as JSON (optional): ").strip() if choice else ""
    return Resolve(choice, parse_json(result, "The result") if result else None, by=by)


_CHOICES: Mapping[str, bool | None] = {"y": True, "yes": True, "n": False, "no": False, "l": None, "later": None}


def _choose(question: str) -> bool | None:
    while (typed := input(f"{question} [y]es, [n]o, [l]ater: ").strip().lower()) not in _CHOICES:
        pass
    return _CHOICES[typed]
