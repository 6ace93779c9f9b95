"""Parses shell text with tree-sitter-bash, and hides from it the forms that it reads otherwise than bash.

It drops a line continuation inside a word, misplaces the end of backticks and of here-documents, and takes `[` for
syntax. Such text is masked with filler of the same length and parsed again, so offsets still fit the real text.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from endstop.policy.values import Unevaluable

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_STEPS = 300_000
MAX_DEPTH = 100

BACKTICKS = re.compile(rb"`((?:[^`\\]|\\.)*+)`", re.DOTALL)

_QUOTED = ("raw_string", "ansi_c_string", "comment")
_SPANNING = ("string", "raw_string", "ansi_c_string", "command_substitution", "process_substitution", "expansion")
_ESCAPE_OR_BACKTICK = re.compile(rb"\\.|`", re.DOTALL)
_OPENING = re.compile(
    rb"""<<(?P<tabs>-?+)[ \t]*(?P<word>\\?[\w.!@%+:-]+|'[^'"\\\n]+'|"[^"'\\$`\n]+")(?=[ \t\n;&|<>)])"""
)
_REST_OF_LINE = re.compile(rb"(?:[^\\\n#]|\\.)*+(?:#[^\n]*+(?<!\\))?\n", re.DOTALL)
_LINE, _JOINED_LINE = re.compile(rb"[^\n]*\n?"), re.compile(rb"(?:[^\\\n]|\\.?)*+\n?", re.DOTALL)
_TIMED_COMPOUND = re.compile(rb"time[ \t]+(-p[ \t]+)?(?=[({!]|\[\[|(?:for|while|until|if|case)\s)")


class Unparsed(Exception):
    """The text is not valid shell, or the parser may have read it otherwise than bash would."""


class Budget:
    """Bounds the work on one text, with all the scripts inside it. A step is about that of one node."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise Unevaluable("a shell text is too long or too intricate")


class HereDocument(NamedTuple):
    body: bytes
    expands: bool
    start: int


def without_continuations(text: bytes) -> bytes:
    return re.sub(rb"\\.", lambda escape: b"" if escape[0] == b"\\\n" else escape[0], text, flags=re.DOTALL)


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class Tree:
    """The syntax tree of a shell text.

    `backticks` holds the end of each such substitution by its start, and `documents` each body by its operator's.
    """

    def __init__(self, text: bytes, budget: Budget) -> None:
        self._budget = budget
        self._joins: list[int] = []  # where line continuations were dropped
        self._restart(text)
        while self._mask_operators() or self._mask_document() or self._mask_backticks() or self._mask_escapes():
            self._parse()
        if self.root.has_error or b"\0" in text:
            raise Unparsed
        self._check_documents()
        self._check_joins()

    def source(self, node: Node) -> bytes:
        return self.text[node.start_byte : node.end_byte]

    def _restart(self, text: bytes) -> None:
        self.text, self.masked = text, bytearray(text)
        self.backticks: dict[int, int] = {}
        self.documents: dict[int, HereDocument] = {}
        self._bodies: list[tuple[int, int]] = []
        self._parse()

    def _parse(self) -> None:
        from tree_sitter import Parser

        # In a here-document, the parser goes back over the line for each expansion.
        lines = self.masked.split(b"\n") if b"<<" in self.masked else ()
        self._budget.spend(10 + len(self.masked) // 50 + sum(len(line) * line.count(b"$") for line in lines) // 1000)
        self.root = Parser(_bash()).parse(bytes(self.masked)).root_node
        self._nodes = list(descendants(self.root))
        self._budget.spend(len(self._nodes))

    def _mask(self, start: int, filler: bytes) -> None:
        self.masked[start : start + len(filler)] = filler

    def _mask_document(self) -> bool:
        """Masks the first here-document as `<file`, with blanks for its body."""
        operator = next((node for node in self._nodes if node.type in ("<<", "<<-") and _is_redirection(node)), None)
        if operator is None:
            return False
        at = operator.start_byte
        if not (opening := _OPENING.match(self.text, at)) or not (
            line := _REST_OF_LINE.match(self.text, opening.end())
        ):
            raise Unparsed
        start = max([line.end(), *(end + 1 for first, end in self._bodies if first >= line.end())])
        delimiter = opening["word"].strip(b"\\'\"")
        expands, lines = delimiter == opening["word"], list[bytes]()
        for found in (_JOINED_LINE if expands else _LINE).finditer(self.text, start):
            text = without_continuations(found[0]) if expands else found[0]
            if (text := text.lstrip(b"\t") if opening["tabs"] else text).removesuffix(b"\n") == delimiter:
                end = found.end() - text.endswith(b"\n")
                self.documents[at] = HereDocument(b"".join(lines), expands, line.end())
                self._bodies.append((start, end))
                self._mask(at, b"<".ljust(len(opening[0]), b"x"))
                self._mask(start, b" " * (end - start))
                return True
            lines.append(text)
        raise Unparsed

    def _check_documents(self) -> None:
        """A body begins after its operator's line, unless a quote or a substitution holds only one of the two."""
        spans = [(node.start_byte, node.end_byte) for node in self._nodes if node.type in _SPANNING]
        for at, document in self.documents.items():
            for start, end in (*spans, *self.backticks.items()):
                if (start <= at < end) != (start < document.start <= end):
                    raise Unparsed

    def _check_joins(self) -> None:
        """A backslash does not continue a comment or a single-quoted text, which an earlier parse may have missed."""
        for node in self._nodes if self._joins else ():
            last = node.end_byte - (node.type != "comment")
            if node.type in _QUOTED and bisect(self._joins, node.start_byte) < bisect(self._joins, last):
                raise Unparsed

    def _unquoted(self) -> Iterator[re.Match[bytes]]:
        """The escapes and backticks outside quotes, comments and here-documents."""
        quoted = [(node.start_byte, node.end_byte) for node in self._nodes if node.type in _QUOTED]
        at, masked = 0, bytes(self.masked)
        for start, end in [*sorted(quoted + self._bodies), (len(masked), 0)]:
            yield from _ESCAPE_OR_BACKTICK.finditer(masked, at, max(at, start))
            at = max(at, end)

    def _mask_backticks(self) -> bool:
        """Also drops line continuations. Either changes how the rest is read, so it stops at a backtick."""
        kept, at = [], 0
        for found in self._unquoted():
            if found[0] == b"\\\n":
                kept.append(self.text[at : found.start()])
                at = found.end()
            elif found[0] == b"`":
                if kept:
                    break
                if not (whole := BACKTICKS.match(self.text, found.start())):
                    raise Unparsed
                self.backticks[whole.start()] = whole.end()
                self._mask(whole.start(), b"$".ljust(len(whole[0]), b"x"))
                return True
        if kept:
            joins = list(accumulate(map(len, kept)))
            dropped = [join + 2 * number for number, join in enumerate(joins)]
            self._joins = sorted([*(old - 2 * bisect(dropped, old - 1) for old in self._joins), *joins])
            self._restart(b"".join([*kept, self.text[at:]]))
        return bool(kept)

    def _mask_operators(self) -> bool:
        """Masks what the parser takes for syntax where bash sees a plain word."""
        before = bytes(self.masked)
        for node in self._nodes:
            at, inside = node.start_byte, node.parent.type if node.type in ("[", "==", "=~") and node.parent else ""
            if inside in (("test_command", "ERROR") if node.type == "[" else ("command", "ERROR")):
                self._mask(at, b"%" * len(node.type))
            elif node.type == "comment" and before[max(at - 1, 0) : at] not in b" \t\n;&|(":
                self._mask(at, b"%")
            elif node.type == "<" and before.startswith(b"<>", at):
                self._mask(at, b">")
            elif node.type == "command_name" and (timed := _TIMED_COMPOUND.match(before, at)):
                self._mask(at, b" " * len(timed[0]))
        return self.masked != before

    def _mask_escapes(self) -> bool:
        """The parser may take an escaped character for white space, or join it to the line above."""
        escapes = list(self._unquoted())
        for found in escapes:
            self._mask(found.start(), b"%%")
        return bool(escapes)


def _is_redirection(operator: Node) -> bool:
    """In arithmetic, `<<` is a shift."""
    return operator.parent is not None and operator.parent.type != "binary_expression"


def descendants(root: Node) -> Iterator[Node]:
    """A node's descendants, in the order of the text."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)
