"""`said`: whether a text or a number stands whole in something that the user sent.

Messages are indexed by word, so a question costs as much as the rarest of its words has uses, however long the run.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_WORD = re.compile(r"[a-z0-9]+|[^\W_]")  # beyond ASCII each letter is a key, since some scripts have no spaces
_NUMBER = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?")
_SPACED_NUMBER = re.compile(r"(?<![a-z0-9])(?<![0-9][-.,:/])[1-9][0-9]{0,2}(?: [0-9]{3})+(?![0-9])")  # 1 250 000
_PADDED = re.compile(r"-?0[0-9]")
_LABEL = re.compile(r"(?:[a-z][a-z0-9+.-]*://|[a-z]+[:=])\Z")  # https://, mailto:, iban=
_JOINERS = frozenset(".-@/\\:+%=&?#~'\u2019")  # these join two words into one address, id or number
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
_REACH = 40  # how far punctuation or a label is followed


class Said:
    """What the user has sent. It is immutable, and shares its index with the value that it grew from."""

    def __init__(self, index: _Index | None = None) -> None:
        self._index = index or _Index()
        self._known = len(self._index.texts)

    def plus(self, message: str) -> Said:
        is_latest = self._known and self._known == len(self._index.texts)
        index = self._index if is_latest else _Index(self._index.texts[: self._known])
        index.add(_normalised(message))
        return Said(index)

    def __contains__(self, value: str | int | Decimal) -> bool:
        index = self._index
        if not isinstance(value, str):
            return index.numbers.get(value, self._known) < self._known
        if not (sought := _normalised(value)):
            return False
        keys = [(word[0], word.start()) for word in _WORD.finditer(sought)] or [(sought[0], 0)]
        key, offset = min(keys, key=lambda each: len(index.places.get(each[0], ())))
        return any(
            number < self._known
            and at >= offset
            and index.texts[number].startswith(sought, at - offset)
            and _is_whole(index.texts[number], at - offset, at - offset + len(sought))
            for number, at in index.places.get(key, ())
        )


class _Index:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts: list[str] = []
        self.places: dict[str, list[tuple[int, int]]] = {}
        self.numbers: dict[int | Decimal, int] = {}  # each with the first message that holds it
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        number = len(self.texts)
        self.texts.append(text)
        for key in re.finditer(rf"{_WORD.pattern}|\S", text):
            self.places.setdefault(key[0], []).append((number, key.start()))
        for found in _NUMBER.finditer(text):
            if not _PADDED.match(found[0]) and _is_whole(text, *found.span()):
                self.numbers.setdefault(Decimal(found[0].replace(",", "")), number)


def _normalised(text: str) -> str:
    """Lower case, with single spaces. `casefold` would make ß and ss alike, which are different in an address."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if text.isascii():
        return text.lower()
    return "".join(lower if len(lower := char.lower()) == 1 else char for char in text).replace("\u03c2", "\u03c3")


def _is_whole(text: str, start: int, end: int) -> bool:
    spaced = _SPACED_NUMBER.finditer(text, max(0, start - _REACH), end + _REACH)
    if any(number.start() < edge < number.end() for number in spaced for edge in (start, end)):
        return False
    return _starts_whole(text[max(0, start - _REACH) : start], text[start]) and _ends_whole(
        text[end - 1], text[end : end + _REACH]
    )


def _starts_whole(before: str, first: str) -> bool:
    if (label := _LABEL.search(before)) and not _runs_on(before[: label.start()][::-1], "a"):
        return True
    if _runs_on(before[::-1], first):
        return False
    if first.isdigit() and before and unicodedata.category(before[-1]) == "Sc":  # -$50 is no more 50 than -50 is
        return not before[:-1].endswith(("-", "\u2212"))
    # With no word before it, a mark may still belong to the value: -5, .5, +49, .env, /etc, ~/notes.
    marks = ("/", "\\", "~", ".", *(("-", "+", "\u2212") if first.isdigit() else ()))
    return not before.endswith(marks) or before.endswith("...") or (before.endswith("~") and first.isdigit())


def _ends_whole(last: str, after: str) -> bool:
    is_possessive = after.startswith(("'s", "\u2019s")) and not _runs_on(after[2:], "s")
    return is_possessive or not _runs_on(after, last)


def _runs_on(beyond: str, edge: str) -> bool:
    """Whether the characters `beyond` a match, nearest first, carry on the word that has `edge` at that end."""
    if edge.isdigit() and beyond[:1] == "," and beyond[1:2].isdigit():
        return True
    for at, char in enumerate(beyond):
        if beyond.startswith("...", at):
            return False
        if char not in _JOINERS:
            return _is_letter(char) and _is_unspaced(char) == _is_unspaced(edge)
    return len(beyond) == _REACH


def _is_letter(char: str) -> bool:
    """Digits, `_`, accents and invisible characters count too."""
    return char.isalnum() or unicodedata.category(char) in ("Pc", "Mn", "Mc", "Me", "Cf")


def _is_unspaced(char: str) -> bool:
    """Whether its script puts no space before a foreign word, so that a change of script ends one."""
    return not char.isascii() and unicodedata.name(char, "").startswith(_UNSPACED)
