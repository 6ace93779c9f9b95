"""From paths to JSON records: folders, standard input, gzip, encodings, JSON and JSON Lines.

JSON Lines are read one line at a time. A record that cannot be read is a `Problem`, and reading goes on.
"""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import IO, NamedTuple

from endstop.core.codec import Json
from endstop.core.compression import DAMAGED, decompressed
from endstop.core.errors import UsageError
from endstop.journal import is_url
from endstop.traces.building import DECODER
from endstop.traces.trace import Problem

MAX_RECORD = 256 * 2**20  # characters in one line of JSON Lines, or in one JSON document
STDIN = "-"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".db", ".sqlite")
_SPACE = re.compile(r"[\s\ufeff]*")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_PARSE_ERRORS = (ValueError, ArithmeticError, RecursionError)
_TOO_LONG = "(too long)"
_Lines = Iterator[tuple[int, str]]


class Record(NamedTuple):
    where: str
    value: Json


def expand(paths: Iterable[str | PathLike[str]]) -> list[str]:
    """Each file named, and each trace file under each folder, in order of name."""
    files = []
    for given in map(str, paths):
        if given == STDIN or is_url(given):
            files.append(given)
        elif _is_missing(given):
            raise UsageError(f"There is no file or folder {given!r}. Give files, folders, or - for standard input.")
        elif not os.path.isdir(given):
            files.append(given)
        elif found := sorted(str(Path(file)) for file in _under(given)):
            files += found
        else:
            raise UsageError(f"The folder {given!r} holds no trace file. Expected {', '.join(_SUFFIXES)} or .gz.")
    return files


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:  # for any other cause, reading it says why it cannot be read
        return isinstance(error, FileNotFoundError | NotADirectoryError | ValueError)
    return False


def _under(top: str) -> list[str]:
    """Linked folders are followed, once. What cannot be reached is listed too, so that reading reports it."""
    found, seen, tops = list[str](), set[str](), [top]
    for each in tops:  # links come last, so that a folder goes by its own name where it has one
        for folder, folders, names in os.walk(each, onerror=lambda error: found.append(error.filename)):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            tops.extend(filter(os.path.islink, (os.path.join(folder, name) for name in folders)))
            files = (os.path.join(folder, name) for name in names if _is_trace_name(name))
            found.extend(file for file in files if os.path.isfile(file) or not os.path.exists(file))
    return found


def _is_trace_name(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES) and name[0] != "."


class Source:
    """One file's records. `position` is how many of its stored bytes have been read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "<stdin>" if path == STDIN else path
        self._raw: IO[bytes] | None = None
        self._line = 0

    @property
    def position(self) -> int:
        raw = self._raw
        return raw.tell() if raw and not raw.closed and raw.seekable() else 0

    def __iter__(self) -> Iterator[Record | Problem]:
        if self.path == STDIN and sys.stdin is None:
            yield Problem(self.name, "standard input is closed. Pipe the records in, or name a file")
            return
        try:
            with ExitStack() as stack:
                self._raw = sys.stdin.buffer if self.path == STDIN else stack.enter_context(open(self.path, "rb"))
                stream = decompressed(self._raw)
                encoding = json.detect_encoding(stream.peek(4)[:4])
                text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
                stack.callback(text.detach)
                yield from self._records(self._lines(text))
        except (*DAMAGED, UnicodeError) as error:
            yield Problem(f"{self.name}:{self._line + 1}", f"the file is cut short or damaged from here on ({error})")
        except OSError as error:
            yield Problem(self.name, f"cannot be read: {error.strerror or error}")
        except _TooLarge:
            yield Problem(f"{self.name}:{self._line}", f"{_too_long()}. The rest of the file was not read")

    def _lines(self, text: IO[str]) -> _Lines:
        while line := text.readline(MAX_RECORD + 1):
            self._line += 1
            if len(line) > MAX_RECORD:
                _skip_rest(line, text)
                line = _TOO_LONG
            if not line.isspace():
                yield self._line, line

    def _records(self, lines: _Lines) -> Iterator[Record | Problem]:
        head = list(islice(lines, 1))
        if not head:
            yield Problem(self.name, "the file is empty; expected JSON or JSON Lines")
        elif isinstance(opening := self._parse(*head[0]), Record):
            head.clear()
            yield opening
            yield from (self._parse(number, line) for number, line in lines)
        else:
            head += islice(lines, 20)
            # Two whole objects in a row cannot be part of one document, so this is JSON Lines with a bad start.
            whole = [line[0] == "{" and isinstance(self._parse(number, line), Record) for number, line in head]
            if any(a and b for a, b in pairwise(whole)) or (whole[-1] and len(head) <= 20):
                yield from (self._parse(number, line) for number, line in chain(head, lines))
            else:
                yield from self._documents(_joined(chain(head, lines)))

    def _parse(self, number: int, line: str) -> Record | Problem:
        where = f"{self.name}:{number}"
        if line is _TOO_LONG:
            return Problem(where, _too_long())
        if not line.isascii():
            if problem := self._undecoded(line, number):
                return problem
            line = line.lstrip("\ufeff")  # files joined with `cat` keep each one's byte-order mark
        try:
            return Record(where, DECODER.decode(line))
        except _PARSE_ERRORS as error:
            return Problem(where, _cause(error))

    def _undecoded(self, text: str, number: int) -> Problem | None:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line, byte = number + text.count("\n", 0, error.start), ord(text[error.start]) & 0xFF
            return Problem(f"{self.name}:{line}", f"the byte 0x{byte:02x} is not UTF-8. Save the file as UTF-8")
        return None

    def _documents(self, text: str) -> Iterator[Record | Problem]:
        """One indented document, or several in a row."""
        if problem := self._undecoded(text, 1):
            yield problem
            return
        at, line, counted = 0, 1, 0
        while (at := _skip(_SPACE, text, at)) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            try:
                value, at = DECODER.raw_decode(text, at)
            except _PARSE_ERRORS as error:
                if items := _whole_items(text, at):
                    yield Record(f"{self.name}:{line}", items)
                yield Problem(f"{self.name}:{getattr(error, 'lineno', line)}", _cause(error))
                return
            yield Record(f"{self.name}:{line}", value)


class _TooLarge(Exception):
    pass


def _too_long() -> str:
    return f"a record is longer than {MAX_RECORD:,} characters. Save the runs as JSON Lines, one to a line"


def _skip_rest(start: str, text: IO[str]) -> None:
    """Move past a line that is too long, unless it shows no sign of ending."""
    part, skipped = start, 0
    while part and not part.endswith("\n"):
        part = text.readline(2**20)
        if (skipped := skipped + len(part)) > MAX_RECORD:
            raise _TooLarge


def _joined(lines: _Lines) -> str:
    """The lines as one text, with the blank ones put back so that errors give the right line."""
    text, last = io.StringIO(), 0
    for number, line in lines:
        text.write("\n" * (number - last - 1) + line)
        last = number
        if line is _TOO_LONG or text.tell() > MAX_RECORD:
            raise _TooLarge
    return text.getvalue()


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _whole_items(text: str, at: int) -> list[Json]:
    """The items of a broken list that come before the break."""
    items: list[Json] = []
    if text[at] != "[":
        return items
    at += 1
    while True:
        try:
            item, at = DECODER.raw_decode(text, _skip(_BETWEEN_ITEMS, text, at))
        except _PARSE_ERRORS:
            return items
        items.append(item)


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deep to read; the limit is 100 levels"
    if not isinstance(error, json.JSONDecodeError):
        return f"a number cannot be read: {str(error).partition(';')[0]}"
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON is cut short. Export the record again, or remove it"
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at').lower()}, but found {found!r}"
