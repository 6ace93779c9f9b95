"""RE2 patterns as Z3's regular expressions, for the syntax that RE2 and Python read alike."""

import re
import warnings
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

import z3

from endstop.proof.smt.terms import Term

LAST_CHARACTER = 0x2FFFF  # Z3 knows no later one
_DOT_ABOVE = 0x307
_Ranges = list[tuple[int, int]]
Lowered = Literal["", "all", "only"]

_READ_DIFFERENTLY = re.compile(r"\[:|\{,|\{0\d|,0\d|\\[^dDwWsSnrtfvxA\W_]|\\x\{")
_CLASSES = {
    "DIGIT": [(48, 57)],
    "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)],
    "SPACE": [(9, 10), (12, 13), (32, 32)],
}
_ALSO_FOLDS_TO = {"k": 0x212A, "s": 0x17F}


class _Unsupported(Exception):
    pass


@lru_cache(maxsize=4096)
def literal(text: str) -> Term:
    """A text as a Z3 string. `z3.StringVal` would take a backslash in the text as an escape."""
    context = z3.main_ctx()
    escaped = "".join(f"\\u{{{ord(character):x}}}" for character in text)
    return z3.SeqRef(z3.Z3_mk_string(context.ref(), escaped), context)


def one_of(ranges: _Ranges) -> Term:
    if any(high > LAST_CHARACTER for _, high in ranges):
        raise _Unsupported
    parts = [z3.Range(literal(chr(low)), literal(chr(high))) for low, high in ranges]
    return z3.Union(*parts) if parts else z3.Empty(z3.ReSort(z3.StringSort()))


@lru_cache(maxsize=256)
def translate(pattern: str, lowered: Lowered = "") -> Term | None:
    """A pattern as a Z3 regular expression.

    With `lowered`, the texts whose `lower()` matches: `all` of them and a few more, or `only` such texts.
    """
    if _READ_DIFFERENTLY.search(pattern):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = import_module("re._parser").parse(pattern.removeprefix("(?-s)"))
        if parsed.state.flags & ~(re.UNICODE | re.IGNORECASE | re.DOTALL):
            return None
        return _Translator(parsed.state.flags, lowered).sequence(list(parsed), outermost=True)
    except (_Unsupported, re.error, RecursionError, OverflowError):
        return None


class _Translator(NamedTuple):
    flags: int
    lowered: Lowered

    def sequence(self, nodes: list[Any], *, outermost: bool = False, repeated: bool = False) -> Term:
        if outermost and nodes and str(nodes[0][1]) in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            nodes = nodes[1:]
        if outermost and nodes and str(nodes[-1][1]) == "AT_END":
            nodes = nodes[:-1]
        parts = [self._node(str(op), detail, repeated and len(nodes) == 1) for op, detail in nodes]
        return z3.Concat(*parts) if len(parts) > 1 else parts[0] if parts else z3.Re(literal(""))

    def _node(self, op: str, detail: Any, repeated: bool) -> Term:
        match op:
            case "BRANCH":
                return z3.Union(*[self.sequence(list(branch)) for branch in detail[1]])
            case "SUBPATTERN" if not (detail[1] or detail[2]):
                return self.sequence(list(detail[3]))
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, is_endless = detail[0], detail[1], str(detail[1]) == "MAXREPEAT"
                body = self.sequence(list(detail[2]), repeated=is_endless)
                if not is_endless:
                    return z3.Loop(body, least, most) if most else z3.Re(literal(""))
                return z3.Concat(z3.Loop(body, least, least), z3.Star(body)) if least else z3.Star(body)
        ranges = _characters(op, detail, self.flags)
        return _before_lowering(ranges, self.lowered, repeated) if self.lowered else one_of(ranges)


def _characters(op: str, detail: Any, flags: int) -> _Ranges:
    match op:
        case "LITERAL":
            return _folded([(detail, detail)], flags)
        case "NOT_LITERAL":
            return _complement(_folded([(detail, detail)], flags))
        case "ANY":
            return _complement([] if flags & re.DOTALL else [(10, 10)])
        case "IN":
            ranges = _folded([each for kind, item in detail for each in _members(str(kind), item)], flags)
            return _complement(ranges) if str(detail[0][0]) == "NEGATE" else ranges
    raise _Unsupported


@cache
def _lowerings() -> dict[int, tuple[int, ...]]:
    """What each character that `lower` changes can become. A sigma has two forms, and İ becomes two characters."""
    changed = {code: text.lower() for code in range(LAST_CHARACTER + 1) if (text := chr(code)).lower() != text}
    return {code: tuple(map(ord, text)) for code, text in (changed | {ord("Σ"): "\u03c3ς"}).items()}


def _before_lowering(ranges: _Ranges, lowered: Lowered, repeated: bool) -> Term:
    def holds(code: int) -> bool:
        return any(low <= code <= high for low, high in ranges)

    def is_taken(code: int, becomes: tuple[int, ...]) -> bool:
        if code == ord("İ"):
            return holds(becomes[0]) if lowered == "all" else repeated and all(map(holds, becomes))
        return any(map(holds, becomes)) if lowered == "all" else all(map(holds, becomes))

    taken = {code: is_taken(code, becomes) for code, becomes in _lowerings().items()}
    unchanged = _complement([*_complement(ranges), *((code, code) for code in taken)])
    found = one_of(_complement(_complement([*unchanged, *((code, code) for code in taken if taken[code])])))
    return z3.Option(found) if lowered == "all" and holds(_DOT_ABOVE) else found  # an İ before may have matched it


def _members(kind: str, item: Any) -> _Ranges:
    if kind == "CATEGORY":
        ranges = _CLASSES[str(item).rpartition("_")[2]]
        return _complement(ranges) if "_NOT_" in str(item) else ranges
    return [] if kind == "NEGATE" else [item] if kind == "RANGE" else [(item, item)]


def _folded(ranges: _Ranges, flags: int) -> _Ranges:
    if not flags & re.IGNORECASE:
        return ranges
    if any(high > 127 for _, high in ranges):
        raise _Unsupported
    letters = {chr(code).lower() for low, high in ranges for code in range(low, high + 1) if chr(code).isalpha()}
    codes = {code for c in letters for code in (ord(c), ord(c.upper()), _ALSO_FOLDS_TO.get(c, ord(c)))}
    return ranges + [(code, code) for code in sorted(codes)]


def _complement(ranges: _Ranges) -> _Ranges:
    gaps, start = [], 0
    for low, high in sorted(ranges):
        if high > LAST_CHARACTER:
            raise _Unsupported
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return [*gaps, (start, LAST_CHARACTER)] if start <= LAST_CHARACTER else gaps
