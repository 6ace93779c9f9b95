"""Figures and ids that come from nowhere. It checks that each occurs in a source, not that it is used rightly."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import accumulate, combinations
from typing import NamedTuple

from endstop.core.codec import Json
from endstop.guards.finders.text import Hit, Piece, in_plain, pieces, plain

SMALL = 10  # a whole number up to this is taken for a count, unless it is money or a percentage
MAX_OPERANDS = 40
_MAX_DIGITS = 60
_EXACT = Context(prec=3 * _MAX_DIGITS, rounding=ROUND_HALF_UP)

_NUMBER = r"\d{1,3}(?:,\d{3}){1,9}(?!\d)(?:\.\d++)?|\d++(?:\.\d++)?"
_NUMBERS = re.compile(_NUMBER)
_WORDS = re.compile(r"[A-Za-z0-9]++(?:[_@.+-][A-Za-z0-9]++)*+")
_TOKENS = re.compile(
    rf"""(?P<time>\d\d?:\d\d(?::\d\d)?(?:\ ?(?i:[ap]m)\b)?|\d\d?\ ?(?i:[ap]m)\b)
       | (?P<place>(?m:^)[ *\#]{{0,8}}\d\d?[.)](?!\d))
       | (?P<figure>{_NUMBER})(?:[a-z]{{1,4}}|[A-Z]{{1,2}}|USD|EUR|GBP|(?:-[a-z]{{2,}}+){{1,5}})?  # with its unit
         (?![A-Za-z\d]|[_@-]\w)
       | (?P<word>{_WORDS.pattern})
    """,
    re.VERBOSE,
)
_RANGE_OR_DATE = re.compile(r"\d{1,4}(?:[.-]\d{1,4}){1,3}(?:T\d\d)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d(?::\d\d)?")
_LAST_DIGITS = re.compile(r"(?:ending|ends|last (?:four|4)|[*x•.]{3})\D{0,12}$", re.IGNORECASE)


class _Mention(NamedTuple):
    hit: Hit
    text: str
    number: Decimal | None = None
    is_tail: bool = False  # as in "the card ending in 1234"
    is_count: bool = False
    is_amount: bool = False  # money or a percentage


def _number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", "")) if len(text) <= _MAX_DIGITS and _NUMBERS.fullmatch(text) else None


@in_plain
def _candidates(piece: Piece) -> Iterator[Hit]:
    for match in _TOKENS.finditer(piece.text):
        if match["figure"]:
            is_long = match["figure"].isdigit() and len(match["figure"]) >= 7
            yield Hit(*match.span("figure"), "id" if is_long else "figure")
        elif (word := match["word"]) and _RANGE_OR_DATE.fullmatch(word):
            for part in _NUMBERS.finditer(piece.text, *match.span()):
                yield Hit(*part.span(), "figure")
        elif word and len(word) >= 3 and ("@" in word or _NUMBERS.search(word)):
            yield Hit(*match.span(), "id")


def _mentions(piece: Piece) -> Iterator[_Mention]:
    for hit in () if piece.is_key else _candidates(piece):
        text, before = plain(piece.text[hit.start : hit.end]), piece.text[max(0, hit.start - 24) : hit.start]
        number = _number(text) if hit.label == "figure" else None
        has_unit = before.endswith(tuple("$€£¥₹")) or piece.text.startswith("%", hit.end)
        is_count = number is not None and text.isdigit() and number <= SMALL and not has_unit
        is_tail = text.isdigit() and bool(_LAST_DIGITS.search(before))
        yield _Mention(hit, text.lower(), number, is_tail, is_count, has_unit)


class _Known:
    """What the sources hold. A figure may be rounded, or be a fraction given as a percentage."""

    def __init__(self) -> None:
        self.words: set[str] = set()
        self.tails: set[str] = set()
        self.numbers: set[Decimal | None] = set()
        self.rounded: set[str] = set()
        self.of_dates: set[Decimal | None] = set()

    def learn(self, source: Json) -> None:
        text = plain("\n".join(piece.text for piece in pieces(source))).lower()
        for word in set(_WORDS.findall(text)):
            self.words.update((word, _bare(word), *re.split("[_@.+-]", word)))
        self.of_dates.update(_number(part) for date in _DATE.findall(text) for part in re.findall(r"\d+", date))
        text = _DATE.sub(" ", text)
        for written in {*_NUMBERS.findall(text), *re.findall(r"(?<=\d,)\d++|\d++(?=,\d)", text)}:
            self.words.add(written)
            self.tails.add(written[-4:])
            self.numbers.add(number := _number(written))
            if number is not None and "." in written:
                self.numbers.add(number * 100 if number < 1 else number)
                self.rounded.update(str(_EXACT.quantize(number, Decimal(10) ** -places)) for places in range(4))

    def holds(self, mention: _Mention) -> bool:
        if mention.is_count or (mention.is_tail and mention.text in self.tails):
            return True
        if mention.number is None:
            return _bare(mention.text) in self.words
        if mention.number in self.of_dates and not mention.is_amount:
            return True
        return mention.number in self.numbers or str(mention.number) in self.rounded


def _bare(word: str) -> str:
    return word if "@" in word else re.sub("[_-]", "", word)


def ungrounded(shown: Sequence[Piece], sources: Iterable[Json], kinds: Collection[str]) -> list[list[Hit]]:
    """The hits in each piece. Sources are read only until everything is accounted for, so give the newest first."""
    mentions = [[each for each in _mentions(piece) if f"{each.hit.label}s" in kinds] for piece in shown]
    everything, known = [each for some in mentions for each in some], _Known()
    missing = [each for each in everything if not each.is_count]
    for source in sources if missing else ():
        known.learn(source)
        if not (missing := [each for each in missing if not known.holds(each)]):
            break
    derived = _derived(everything, known) if missing else set()
    return [[each.hit for each in some if not known.holds(each) and each.number not in derived] for some in mentions]


def _derived(mentions: list[_Mention], known: _Known) -> set[Decimal]:
    """Figures whose working is shown: a sum, difference, multiple or percentage of others in the same answer."""
    figures = [(each, each.number) for each in mentions if each.number is not None]
    counts = {number for each, number in figures if each.is_count}
    derived: set[Decimal] = set()
    for _ in range(3):  # a total of subtotals, and then a difference of totals
        sound = [n for each, n in figures if not each.is_count and (known.holds(each) or n in derived)][:MAX_OPERANDS]
        results = {total for start in range(len(sound)) for total in accumulate(sound[start:])}
        results.update(number * count for number in sound for count in counts)
        for a, b in combinations(sound, 2):
            results.update((a + b, abs(a - b), _EXACT.quantize(a * b / 100, Decimal("0.01"))))
        derived |= results & {number for _, number in figures}
    return derived
