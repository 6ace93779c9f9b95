"""The value of a shell word, as far as it has one before the shell runs."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from endstop.policy.shell.tree import Tree, Unparsed

if TYPE_CHECKING:
    from tree_sitter import Node

EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "command_substitution", "process_substitution")

_COMPOSITE = ("concatenation", "command_name", "variable_assignment", "translated_string")
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(rb'\\([$`"\\])')
_SYNTAX = re.compile(rb"""[ \t\n;&|<>()`'"]""")
_EXPANDS = re.compile(rb"\$[\w{(\[@*#?$!-]|`")
_GLOB_OR_BRACES = re.compile(rb"[*?]|\[[^[]*\]|\{[^{]*(?:,|\.\.)|\}[^{}]*(?:,|\.\.)")
_SIMPLE_C_ESCAPES = re.compile(rb"""(?:[^\\]|\\[abfnrtv\\'"]|\\x(?!00)[0-9a-fA-F]{2}|\\(?!000)[0-3][0-7]{2})*+""")


class Word(NamedTuple):
    """A word of a command.

    `text` has no quotes, and holds expansions as written. With a glob or braces, it is `known` but not `literal`.
    """

    text: str
    literal: bool = True
    known: bool = True


class _Piece(NamedTuple):
    text: bytes
    unquoted: bytes = b"q"
    known: bool = True


def read_words(tree: Tree, nodes: Iterable[Node], expand: Callable[[Node], None]) -> list[Word]:
    """Read the words of a command. Nodes that touch are one word. `expand` is given each part that may run commands."""
    words: list[list[_Piece]] = []
    end = -1
    for node in nodes:
        if node.start_byte != end:
            words.append([])
        words[-1] += _pieces(tree, node, expand)
        end = node.end_byte
    return [_joined(pieces) for pieces in words]


def _joined(pieces: list[_Piece]) -> Word:
    unquoted = b"".join(piece.unquoted for piece in pieces)
    known = all(piece.known for piece in pieces) and not _EXPANDS.search(unquoted)
    is_pattern = any(
        found[0][:1] in b"*?[" or _is_braced(unquoted, found) for found in _GLOB_OR_BRACES.finditer(unquoted)
    )
    text = b"".join(piece.text for piece in pieces).decode(errors="replace")
    return Word(text, known and not is_pattern, known)


def _is_braced(unquoted: bytes, found: re.Match[bytes]) -> bool:
    return b"{" in unquoted[: found.end()] and b"}" in unquoted[found.end() :]


def _pieces(tree: Tree, node: Node, expand: Callable[[Node], None]) -> Iterator[_Piece]:
    text = tree.source(node)
    if node.type in _COMPOSITE:
        if sum(child.end_byte - child.start_byte for child in node.children) != len(text):
            raise Unparsed
        for child in node.children:
            yield from _pieces(tree, child, expand)
    elif node.type in (*EXPANSIONS, "array", "subscript"):
        expand(node)
        yield _Piece(text, known=False)
    elif node.type == "raw_string" and text.count(b"'") == 2:
        yield _Piece(text[1:-1])
    elif node.type == "ansi_c_string":
        yield _c_string(text[2:-1])
    elif node.type == "string":
        at = node.start_byte + 1
        for child in (child for child in node.named_children if child.type != "string_content"):
            yield _quoted(tree.text[at : child.start_byte])
            yield from _pieces(tree, child, expand)
            at = child.end_byte
        if not text.startswith(b'"'):
            raise Unparsed
        yield _quoted(tree.text[at : node.end_byte - 1])
    elif _SYNTAX.search(unquoted := _ESCAPE.sub(b"q", text)) or (node.child_count and node.type != "brace_expression"):
        raise Unparsed
    else:
        yield _Piece(_ESCAPE.sub(rb"\1", text), unquoted)


def _quoted(text: bytes) -> _Piece:
    if _EXPANDS.search(plain := _ESCAPE.sub(b" ", text)) or b'"' in plain:
        raise Unparsed
    return _Piece(_ESCAPE_IN_QUOTES.sub(rb"\1", text))


def _c_string(text: bytes) -> _Piece:
    """The inside of `$'...'`. Python reads the common escapes as bash does."""
    if b"'" in _ESCAPE.sub(b"", text):
        raise Unparsed
    return _Piece(codecs.escape_decode(text)[0]) if _SIMPLE_C_ESCAPES.fullmatch(text) else _Piece(text, known=False)
