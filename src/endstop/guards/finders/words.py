"""Words, phrases and patterns that a policy lists."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from endstop.core.codec import to_bytes
from endstop.guards.finders.text import Finder, Hit, Piece, in_plain, plain

MAX_MATCHES = 1_000

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no space between words
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\s_*~`'’-]")


def phrases(listed: Iterable[str]) -> Finder:
    """A finder of listed phrases.

    Whole words, in any case. Spaces, hyphens and Markdown's emphasis between them count alike.
    """
    sought = {tuple(map(str.casefold, _WORD.findall(plain(phrase)))) for phrase in listed} - {()}
    lengths: dict[str, set[int]] = {}
    for phrase in sought:
        lengths.setdefault(phrase[0], set()).add(len(phrase))

    @in_plain
    def find(piece: Piece) -> Iterator[Hit]:
        matches = list(_WORD.finditer(piece.text))
        words = tuple(match[0].casefold() for match in matches)
        for at, word in enumerate(words):
            for length in lengths.get(word, ()):
                if at + length <= len(words) and words[at : at + length] in sought:
                    yield Hit(matches[at].start(), matches[at + length - 1].end(), "word")

    return find


def pattern(written: str) -> Finder:
    """A finder of a pattern's matches.

    RE2 finds each match in linear time. Past `MAX_MATCHES` of them, the rest of the text counts as one.
    """
    import re2

    compiled = re2.compile(to_bytes(written).decode(errors="replace"))

    def search(piece: Piece) -> Iterator[Hit]:
        for count, match in enumerate(islice(compiled.finditer(piece.text), MAX_MATCHES + 1)):
            if (end := match.end() if count < MAX_MATCHES else len(piece.text)) > match.start():
                yield Hit(match.start(), end, "pattern")

    def find(piece: Piece) -> Iterator[Hit]:
        """In the text as written too, since the pattern itself may hold an accent."""
        yield from in_plain(search)(piece)
        if not piece.text.isascii():
            yield from search(piece._replace(text=piece.text.encode(errors="replace").decode()))

    return find
