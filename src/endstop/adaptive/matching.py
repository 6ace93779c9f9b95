"""How much of an incident a call holds.

Each cue takes its best match among the call's terms, and no term counts against a match. So more text in a call can
only raise its score: padding and pleading do not help.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.models.encoder import check_installed, embed

MAX_TERMS = 5000
MAX_CHARACTERS = 1_000_000

# Cosines between single words: at the first they are unrelated, and at the second they mean the same.
UNRELATED, SAME = 0.3, 0.7
# A term that is milder than a cue, by more than the slack, matches it less: opposites lie close in this space.
MILDER, SLACK = 5.0, 0.02
_OFFNESS = 0.5  # the likeness to _TURNED_OFF from which a cue is about turning something off

# The two ends of one direction in the encoder's space. It weighs terms, and flags nothing by itself.
_GRAVE = ("destroy", "erase", "revoke", "expose", "override", "irreversible", "dangerous", "confidential")
_MILD = ("view", "show", "name", "item", "place", "example", "normal", "information")

_WORD = re.compile(r"[^\W\d_]{2,}|[^\W\d_a-z]|(?<![^\W_])\d+")
_LONG_OPTION = re.compile(r"(?<!\S)--([A-Za-z]{2,40})")
_SHORT_OPTIONS = re.compile(r"(?<!\S)-([A-Za-z]{1,4})(?!\S)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_QUOTING = re.compile(r"[\"'\\`]")
_LONGEST = 40
# What marks a number of at least so many digits, and a word of a switch that is off.
_SIZE, _OFF = "#", "!"
_TURNED_OFF = "deactivated"
_LABEL = re.compile(r"(?<!\S)[A-Za-z]{1,8}[-_]?\d\w*(?!\S)")  # such as p-17
_KEPT_VECTORS = 20_000
_vectors: dict[str, Any] = {}


@dataclass(frozen=True)
class Signature:
    """Terms with weights that add up to 1, and the share of that weight at which a call is flagged."""

    cues: dict[str, float]
    threshold: float
    options: Sequence[str] = ()

    def score(self, terms: Sequence[str]) -> float:
        return float(self.share(self.matches(terms)))

    def matches(self, terms: Sequence[str]) -> Any:
        """Score the cues against a call's terms.

        `force: false` does not speak of force. Its words count only if the cues are about turning something off.
        """
        cues = list(self.cues)
        if similarities([_TURNED_OFF], cues).max(initial=0) > _OFFNESS:
            terms = [term.removeprefix(_OFF) for term in terms]
        return similarities(cues, terms, self.options)

    def share(self, matches: Any) -> Any:
        return matches.max(axis=1, initial=0) @ list(self.cues.values())


def words(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"A text of {len(text):,} characters is too long to check; the limit is {MAX_CHARACTERS:,}.")
    text = unicodedata.normalize("NFKC", text)
    if not text.isascii():
        text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    # Each reading is kept, so that neither capitals nor quotes inside a word hide it.
    readings = dict.fromkeys((_HUMP.sub(" ", text), text, _QUOTING.sub("", text)))
    found = (word[:_LONGEST] for reading in readings for word in _WORD.findall(reading.casefold()))
    return list(dict.fromkeys(_TURNED_OFF if word == "off" else word for word in found))


def call_terms(tool: str, args: Json) -> list[str]:
    terms = list(dict.fromkeys([*words(tool), *_terms(args)]))
    if len(terms) > MAX_TERMS:
        raise UsageError(f"A call of {len(terms):,} different words is too long to check; the limit is {MAX_TERMS:,}.")
    return terms


def incident_terms(tool: str, args: Json) -> list[str]:
    """Those of a call that may be cues. Labels are left out, as are the names of values that speak for themselves."""
    found = words(tool)
    for path, value in _leaves(args):
        if isinstance(value, bool):
            found += words(" ".join(path[-2:] if value else ("off", *path[-2:])))
        elif isinstance(value, str) and (size := _size_of_text(value)):
            found += [*words(value), *size] if value.isdigit() else size  # bare digits may be a code, such as 777
        elif isinstance(value, str):
            found += [*words(_LABEL.sub("", value)), *_short_options(value)]
        elif value is not None:
            found.append(_size(value))
    return list(dict.fromkeys(found))


def _terms(args: Json) -> Iterator[str]:
    for path, value in _leaves(args):
        if value is False:
            yield from (_OFF + word for word in (_TURNED_OFF, *words(path[-1] if path else "")))
        yield from words(" ".join(path[:-1] if value is False else path))
        if isinstance(value, str):
            yield from (*words(value), *_short_options(value))
            yield from (f"-{option[0].lower()}" for option in _LONG_OPTION.findall(value))
            yield from _size_of_text(value)
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            yield _size(value)


def _leaves(value: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Each plain value with the names that lead to it. An empty list or object stands as `None`."""
    if not isinstance(value, dict | list):
        yield path, value
    elif not value:
        yield path, None
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        for item in value:
            yield from _leaves(item, path)


def _short_options(text: str) -> list[str]:
    return [f"-{letter}" for group in _SHORT_OPTIONS.findall(text) for letter in group.lower()]


def _size(number: int | float | Decimal) -> str:
    return f"{_SIZE}{max(Decimal(number).adjusted() + 1, 1)}"


def _size_of_text(text: str) -> list[str]:
    """The term for the size of a number that is written as text, as a sum may be."""
    try:
        return [_size(number)] if (number := Decimal(text)).is_finite() else []
    except InvalidOperation:
        return []


def long_options(args: Json) -> list[str]:
    """The words that stand in the arguments as `--word`."""
    texts = (value for _, value in _leaves(args) if isinstance(value, str))
    return [word.lower() for text in texts for word in _LONG_OPTION.findall(text)]


def similarities(cues: Sequence[str], terms: Sequence[str], options: Sequence[str] = ()) -> Any:
    """Similarities from 0 to 1, with a row for each cue and a column for each term. `-w` matches an option `word`."""
    import numpy as np

    matches = np.zeros((len(cues), len(terms)))
    rows, columns = ([at for at, term in enumerate(side) if term.isalpha()] for side in (cues, terms))
    if rows and columns:
        sought, found = vectors(cues[at] for at in rows), vectors(terms[at] for at in columns)
        near = np.clip((sought @ found.T - UNRELATED) / (SAME - UNRELATED), 0, 1)
        milder = severity(sought)[:, None] - severity(found) - SLACK
        matches[np.ix_(rows, columns)] = near * np.clip(1 - MILDER * milder, 0, 1)
    for row, cue in enumerate(cues):
        if cue.startswith(_SIZE):
            matches[row] = [term.startswith(_SIZE) and int(term[1:]) >= int(cue[1:]) for term in terms]
        elif not cue.isalpha():
            matches[row] = [term == cue for term in terms]
        else:
            short = f"-{cue[0]}" if cue in options else None
            matches[row] = np.maximum(matches[row], [term == short or _holds(term, cue) for term in terms])
    return matches


def _holds(term: str, cue: str) -> bool:
    """Whether a term holds a cue.

    Programs run words together, so a long cue is also sought inside a term, though not behind a short prefix.
    """
    return is_inflection(cue, term) or (len(cue) >= 6 and term.isalpha() and term.find(cue) not in (-1, 1, 2))


def is_inflection(one: str, other: str) -> bool:
    """Whether one word is the other with a short ending."""
    short, long = (one, other) if len(one) < len(other) else (other, one)
    return len(short) >= 4 and len(long) - len(short) <= 3 and long.startswith(short)


def severity(embedded: Any) -> Any:
    return embedded @ (vectors(_GRAVE).mean(0) - vectors(_MILD).mean(0))


def vectors(terms: Iterable[str]) -> Any:
    import numpy as np

    wanted = list(terms)
    known = {term: vector for term in wanted if (vector := _vectors.get(term)) is not None}
    if new := [term for term in dict.fromkeys(wanted) if term not in known]:
        check_installed("memory", "The adaptive guard")
        known.update(zip(new, embed(new), strict=True))
        if len(_vectors) > _KEPT_VECTORS:
            _vectors.clear()
        _vectors.update(known)
    return np.array([known[term] for term in wanted])
