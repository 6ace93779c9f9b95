"""Turns Playwright's accessibility snapshot into text for a model, in parts of a bounded size."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from endstop.core.codec import Json

MAX_TEXT = 20_000  # characters in a part
MAX_CONTROLS = 200  # in a part
MAX_DEPTH = 100  # below this, the structure is left out and the text is kept
NO_REF = "-"  # of a control that cannot be clicked

_FIELDS = {"textbox", "searchbox", "combobox", "listbox", "spinbutton", "slider"}
_CONTROLS = _FIELDS | {
    "button", "link", "checkbox", "radio", "switch", "tab", "option", "treeitem",
    "menuitem", "menuitemcheckbox", "menuitemradio",
}  # fmt: skip
_INLINE = {"strong", "emphasis", "code", "subscript", "superscript", "time", "mark", "insertion", "deletion", "img"}
_CELLS = {"cell", "gridcell", "columnheader", "rowheader"}
_ANNOUNCED = {"dialog", "alertdialog", "alert", "iframe"}
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid")
_ID_CHARS = 13  # of an id, with its space and the brackets


class Piece(NamedTuple):
    """Text, a line break, or, with the snapshot's `ref`, a control."""

    text: str
    ref: str = ""


_BREAK = Piece("\n")


def parts(snapshot: list[Json], preformatted: list[str]) -> list[list[Piece]]:
    """Split a snapshot into parts of a bounded size.

    `preformatted` are texts whose line breaks matter, which the snapshot has made into spaces.
    """
    originals = {" ".join(text.split()): text.strip("\n") for text in preformatted}
    pieces = (each for node in snapshot for each in _pieces(node, originals, 0, in_row=False))
    found: list[list[Piece]] = [[]]
    size = controls = 0
    for is_break, run in groupby(pieces, lambda piece: piece is _BREAK):
        line = [] if is_break else [Piece(text, piece.ref) for piece in run for text in _chunks(piece.text)]
        is_short = _size(line) <= MAX_TEXT // 10 and _controls(line) <= MAX_CONTROLS
        for unit in [line] if is_short else [[piece] for piece in line]:  # a button stays with the words of its row
            if size + _size(unit) > MAX_TEXT or controls + _controls(unit) > MAX_CONTROLS:
                found.append([])
                size = controls = 0
            found[-1] += unit
            size, controls = size + _size(unit), controls + _controls(unit)
        found[-1].append(_BREAK)
    return found


def _size(pieces: list[Piece]) -> int:
    return sum(len(piece.text) + 1 for piece in pieces) + _ID_CHARS * _controls(pieces)


def _controls(pieces: list[Piece]) -> int:
    return sum(bool(piece.ref) for piece in pieces)


def render(part: list[Piece], ids: Mapping[str, str]) -> str:
    """Write a part as text.

    `ids` gives the element of each ref. A control that has none, such as a disabled one, is shown without.
    """
    lines: list[list[str]] = [[]]
    for text, ref in part:
        if text == _BREAK.text:
            lines.append([])
        else:
            lines[-1].append(f"[{text} {ids[ref]}]" if ref in ids else f"[{text}]" if ref else text)
    return "\n".join(" ".join(line) for line in lines if line and line != ["-"])


def _chunks(text: str) -> Iterator[str]:
    while len(text) > (most := MAX_TEXT // 10):
        end = space if (space := text.rfind(" ", 0, most)) > 0 else most
        yield text[:end]
        text = text[end:].removeprefix(" ")
    yield text


def _pieces(node: Json, originals: Mapping[str, str], depth: int, *, in_row: bool) -> Iterator[Piece]:
    if isinstance(node, str):
        yield from [Piece(originals.get(node, node))] if node else []
        return
    role, name = node["role"], node.get("name", "")
    content = [node["text"]] if "text" in node else node.get("children", [])
    is_control = role in _CONTROLS or node.get("cursor") == "pointer"
    is_block = not (in_row or role in _INLINE or (is_control and role != "generic"))
    yield from [_BREAK] * is_block
    if is_control:
        if role in _FIELDS:  # its value and a select's options are in the list of elements
            content = [each for each in content if isinstance(each, dict) and "ref" in each]
        elif not name and len(content) == 1 and isinstance(content[0], str) and len(content[0]) <= 200:
            name, content = content[0], []
        states = [state if node[state] is True else f"{state}={node[state]}" for state in _STATES if node.get(state)]
        words = ["clickable" if role == "generic" else role, *[json.dumps(name, ensure_ascii=False)] * bool(name)]
        yield Piece(" ".join(words + states), node.get("ref", NO_REF))
    else:
        yield from map(Piece, filter(None, (_lead(node), name)))
    for child in content if depth < MAX_DEPTH else _texts(content):
        yield from _pieces(child, originals, depth + 1, in_row=in_row or role == "row")
    yield from [Piece("|")] * (role in _CELLS) + [_BREAK] * (is_block or role == "row")


def _lead(node: dict[str, Json]) -> str:
    """What stands before a node's text, to say what kind of text it is."""
    role = node["role"]
    if role == "heading":
        return "#" * min(int(node.get("level", 1)), 6)
    if role in _ANNOUNCED or (role == "img" and node.get("name")):
        return f"({role})"
    return {"listitem": "-", "deletion": "(struck out)"}.get(role, "")


def _texts(nodes: list[Json]) -> Iterator[str]:
    waiting = nodes[::-1]
    while waiting:
        if isinstance(node := waiting.pop(), str):
            yield node
        else:
            waiting += [node.get("name", ""), node.get("text", ""), *node.get("children", [])][::-1]
