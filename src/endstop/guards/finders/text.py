"""The texts within a value, and the places in them where something was found."""

import json
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import CodecError

_JSON_SCALAR = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|-?\d[\d.eE+-]*+')
_MAX_EXPANSION = 4  # one Arabic ligature unfolds to 18 characters
_MAX_JSON_IN_JSON = 3


class Piece(NamedTuple):
    """A text, a number or a key. `field` is the key that it stands under, if any."""

    text: str
    field: str = ""
    is_key: bool = False


class Hit(NamedTuple):
    start: int
    end: int
    label: str


Finder = Callable[[Piece], Iterable[Hit]]


def rewrite(value: Json, change: Callable[[Piece], str], field: str = "", depth: int = 0) -> Json:
    """`value` with `change` applied to each piece. Text that holds JSON is read as JSON, and stays JSON."""
    if isinstance(value, str):
        if depth < _MAX_JSON_IN_JSON and _is_json(value):
            return _rewrite_json(value, change, depth + 1)
        return change(Piece(value, field))
    if isinstance(value, list):
        return [rewrite(item, change, field, depth) for item in value]
    if isinstance(value, dict):
        changed: dict[str, Json] = {}
        for key, item in value.items():
            if (new := change(Piece(key, is_key=True))) != key and (new in changed or new in value):
                new = f"{new} {len(changed) + 1}"  # two redacted keys must not become one
            changed[new] = rewrite(item, change, key, depth)
        return changed
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return value if (new := change(Piece(str(value), field))) == str(value) else new
    return value


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and loads(text) is not None
    except CodecError:
        return False


def _rewrite_json(text: str, change: Callable[[Piece], str], depth: int) -> str:
    """Rewrite the pieces of a JSON text in place, so that the layout is kept and a repeated key hides nothing."""
    field = ""

    def scalar(match: re.Match[str]) -> str:
        nonlocal field
        old = json.loads(match[1]) if match[1] else match[0]
        if match[2]:
            field, new = old, change(Piece(old, is_key=True))
        else:
            new = rewrite(old, change, field, depth)
        return match[0] if new == old else dumps(new) + (match[2] or "")

    return _JSON_SCALAR.sub(scalar, text)


def pieces(value: Json) -> list[Piece]:
    """Each distinct piece, in order."""
    found: dict[Piece, None] = {}

    def note(piece: Piece) -> str:
        found[piece] = None
        return piece.text

    rewrite(value, note)
    return list(found)


def covered(text: str, hits: Iterable[Hit], mask: Callable[[Hit], str]) -> str:
    """The text with a mask in place of each hit. Hits that overlap are covered by one mask."""
    parts, done = [], 0
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if hit.start >= done:
            parts += [text[done : hit.start], mask(hit)]
        done = max(done, hit.end)
    return "".join([*parts, text[done:]])


@lru_cache(maxsize=4096)
def _plain(char: str) -> str:
    category = unicodedata.category(char)
    if category in ("Cf", "Mn"):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if category in ("Pd", "Cs"):
        return "-" if category == "Pd" else "\ufffd"
    spelt = "".join(each for each in unicodedata.normalize("NFKD", char) if unicodedata.category(each) != "Mn")
    return spelt if len(spelt) <= _MAX_EXPANSION else char


def plain(text: str) -> str:
    """The text without accents and invisible characters, and with wide letters, dashes and all digits as ASCII."""
    return text if text.isascii() else "".join(map(_plain, text))


def in_plain(finder: Finder) -> Finder:
    """A finder that is shown the plain text, and whose hits are places in the text as it was."""

    def find(piece: Piece) -> Iterable[Hit]:
        if piece.text.isascii():
            return finder(piece)
        if not (hits := list(finder(piece._replace(text=plain(piece.text))))):
            return ()
        origin: Sequence[int] = array("L", (at for at, char in enumerate(piece.text) for _ in _plain(char)))
        return [Hit(origin[hit.start], origin[hit.end - 1] + 1, hit.label) for hit in hits]

    return find
