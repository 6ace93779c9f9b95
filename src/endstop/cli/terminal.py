"""Printing. Text from users, models, tools and files stays text: it is never markup or a control sequence."""

import errno
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.control_characters import escape_controls


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Handle a closed pipe without exiting.

        Rich would exit here, which inside an event loop cuts off a write. Lost remarks are no reason to stop.
        """
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        if not self.stderr:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


out = _Console(markup=False, highlight=False, emoji=False)
errors = _Console(markup=False, highlight=False, emoji=False, stderr=True)

_NOT_ASCII = re.compile("[^\x00-\x7e]+")


def plain(text: object, style: str = "") -> Text:
    return Text(escape_controls(str(text)), style)


def warn(message: object) -> None:
    errors.print(plain("warning: ", "yellow") + plain(message), soft_wrap=True)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning once, as text, and without the line of code that gave it."""
    shown = set[str]()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            warn(message)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def ascii_json(value: Json) -> str:
    """Plain JSON values as text, with every character past ASCII's printable ones escaped."""
    text = dumps(value)
    return text if text.isascii() and "\x7f" not in text else _NOT_ASCII.sub(lambda c: json.dumps(c[0])[1:-1], text)


def print_json(value: object) -> None:
    sys.stdout.write(ascii_json(jsonable(value)) + "\n")
