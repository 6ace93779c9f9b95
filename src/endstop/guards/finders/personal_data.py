"""Personal data. A pattern proposes, and python-stdnum or phonenumbers confirms.

Every repetition in a pattern is bounded or never backtracks, which keeps the search linear.
"""

import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from endstop.core.errors import UsageError, missing_extra, suggestion
from endstop.guards.finders.text import Finder, Hit, Piece

_NATIONAL = {
    "br_cpf": r"\d{3}\.?\d{3}\.?\d{3}-?\d\d",
    "ca_sin": r"\d{3}[ -]?\d{3}[ -]?\d{3}",
    "es_dni": r"\d\d\.?\d{3}\.?\d{3}[ -]?[A-Za-z]",
    "fr_nir": r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
    "gb_nhs": r"\d{3}[ -]?\d{3}[ -]?\d{4}",
    "in_aadhaar": r"\d{4}[ -]?\d{4}[ -]?\d{4}",
    "us_ssn": r"\d{3}[ -]?\d\d[ -]?\d{4}",
}
# A bare run of digits is more often an order's number, so it counts only near a word that says what it is.
_CUES = {
    "br_cpf": "cpf",
    "ca_sin": r"(?<![a-z])(sin|nas)(?![a-z])|social.insurance",
    "es_dni": "dni|nif",
    "fr_nir": "nir|insee|secu",
    "gb_nhs": "nhs",
    "in_aadhaar": "aadha|uid",
    "us_ssn": "ssn|social.?security",
    "phone": r"phone|mobile|whatsapp|(?<![a-z])(tel|cell|call|text|sms|fax|ring|dial|reach)(?![a-z])",
}
_CUE_REACH = 40
_DIGIT_GROUPS = re.compile(r"\d++(?:[ \t\n.-]{1,3}+\d++)*+")
_DIGITS = re.compile(r"\d+")
_CARD_ISSUERS = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[0-8]|2[2-7]|35|6\d|8[12])\d{14,17}|3[47]\d{13}|3[0689]\d{12,14}"
)
_IBAN = re.compile(r"(?<![A-Za-z0-9])(?=([A-Za-z]{2}\d\d(?:[ .-]?[A-Za-z0-9]){11,30}))")
_EMAIL = re.compile(r"\w[\w.%+'-]{0,63}+@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}")
_PRICES_OR_DATE = re.compile(r"\d\.\d\d? ?[-/] ?\d|^\(?(19|20)\d\d-[01]\d-[0-3]\d(?!\d)")
_SEVEN_DIGITS = re.compile(r"\d(?:\D{0,3}+\d){6}")


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise missing_extra("content", "Finding personal data") from None


def personal(kind: str, region: str) -> Finder:
    if kind in _NATIONAL:
        return _national(kind)
    return _phones(region) if kind == "phone" else {"card": _cards, "iban": _ibans, "email": _emails}[kind]()


def _is_marked(kind: str, piece: Piece, start: int, end: int) -> bool:
    before = f"{piece.field[-_CUE_REACH:]} {piece.text[max(0, start - _CUE_REACH) : start]}"
    return not piece.text[start:end].lstrip("([").isdigit() or bool(re.search(_CUES[kind], before, re.IGNORECASE))


def _national(kind: str) -> Finder:
    is_valid = _library("stdnum.util").get_cc_module(*kind.split("_")).is_valid
    shape = re.compile(rf"(?<![A-Za-z\d])(?<!\d[.-]){_NATIONAL[kind]}(?![A-Za-z\d]|[.-]\d)")

    def find(piece: Piece) -> Iterator[Hit]:
        for match in shape.finditer(piece.text):
            if is_valid(re.sub("[ .-]", "", match[0])) and _is_marked(kind, piece, *match.span()):
                yield Hit(*match.span(), kind)

    return find


def _cards() -> Finder:
    passes_luhn = _library("stdnum.luhn").is_valid

    def find(piece: Piece) -> Iterator[Hit]:
        """A card may stand among other numbers, such as its expiry date, so each run of whole groups is tried."""
        for run in _DIGIT_GROUPS.finditer(piece.text):
            groups = list(_DIGITS.finditer(piece.text, *run.span())) if len(run[0]) >= 13 else []
            for at, first in enumerate(groups):
                if at and piece.text[groups[at - 1].end() : first.start()] == "." and len(first[0]) > 4:
                    continue  # a fraction
                digits = ""
                for group in groups[at : at + 5]:
                    if len(group[0]) < 3 or len(digits := digits + group[0]) > 19:
                        break
                    if _CARD_ISSUERS.fullmatch(digits) and passes_luhn(digits):
                        yield Hit(first.start(), group.end(), "card")

    return find


def _ibans() -> Finder:
    is_valid = _library("stdnum.iban").is_valid

    def find(piece: Piece) -> Iterator[Hit]:
        """The pattern runs on into the words that follow, so each end of a word is tried."""
        for match in _IBAN.finditer(piece.text):
            for word in re.finditer(r"\w+", match[1]):
                if word.end() >= 15 and is_valid(match[1][: word.end()], check_country=False):
                    yield Hit(match.start(), match.start() + word.end(), "iban")

    return find


def _emails() -> Finder:
    def find(piece: Piece) -> Iterator[Hit]:
        for match in _EMAIL.finditer(piece.text) if "@" in piece.text else ():
            yield Hit(*match.span(), "email")

    return find


def _phones(region: str) -> Finder:
    library = _library("phonenumbers")
    if region not in library.SUPPORTED_REGIONS:
        raise UsageError(f"{region!r} is no country's code. {suggestion(region, library.SUPPORTED_REGIONS)}")

    def find(piece: Piece) -> Iterator[Hit]:
        if _SEVEN_DIGITS.search(piece.text):
            # By default the matcher gives up, without a word, after so many numbers that are no phone's.
            for match in library.PhoneNumberMatcher(piece.text, region, max_tries=sys.maxsize):
                if _is_marked("phone", piece, match.start, match.end) and not _PRICES_OR_DATE.search(match.raw_string):
                    yield Hit(match.start, match.end, "phone")

    return find
