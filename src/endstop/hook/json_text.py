"""Edits of a JSON text that leave the rest of it as it is, so that taking out what was added gives the same bytes."""

import json
import re
from typing import NamedTuple

from endstop.core.codec import Json

Place = tuple[str | int, ...]  # the keys and indices that lead to a value

_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/|\A\ufeff', re.DOTALL)
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str | int
    start: int
    value: int  # where its value starts
    end: int


def without_comments(text: str) -> str:
    """The text with spaces in place of its comments and its byte order mark."""
    return _COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)


def with_member(text: str, place: Place, value: Json, key: str | None = None) -> str:
    """The text with a last member in the list at `place` or, given a `key`, in the object there."""
    start, members = _container(text, place)
    unit = found[1] if (found := re.search(r"\n([ \t]+)\"", text)) else "  "
    newline, outer = "\r\n" if "\r\n" in text else "\n", _indent_at(text, start)
    is_inline = "\n" not in text[start : members[-1].start] if members else bool(place) and "\n" not in text.strip()
    lead = "" if is_inline else newline + (_indent_at(text, members[-1].start) if members else outer + unit)
    added = json.dumps(value, indent=None if is_inline else unit, ensure_ascii=False).replace("\n", lead)
    added = added if key is None else f"{json.dumps(key)}: {added}"
    if members:
        return f"{text[: members[-1].end]},{lead or ' '}{added}{text[members[-1].end :]}"
    closing = "" if is_inline or text[start + 1] not in "]}" else newline + outer
    return f"{text[: start + 1]}{lead}{added}{closing}{text[start + 1 :]}"


def without_member(text: str, place: Place) -> str:
    """The text less the member at `place`, with the comma and the space before it."""
    start, members = _container(text, place[:-1])
    at = max(at for at, member in enumerate(members) if member.key == place[-1])
    member, plain = members[at], without_comments(text)
    kept, rest = text[: member.start].rstrip(), text[member.end :]
    if at:
        comma = plain.rindex(",", start, member.start)
        return kept[:comma] + kept[comma + 1 :] + rest
    if len(members) > 1:
        return text[: member.start] + text[plain.index(",", member.end) + 1 :].lstrip()
    return kept + rest


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _container(text: str, place: Place) -> tuple[int, list[_Member]]:
    """Where the object or list at `place` opens, and its members. Of a key that is repeated, the last counts."""
    plain = without_comments(text)
    start = _skip(plain, 0)
    for key in place:
        start = {member.key: member.value for member in _members(plain, start)}[key]
    return start, _members(plain, start)


def _members(plain: str, start: int) -> list[_Member]:
    members, at = list[_Member](), _skip(plain, start + 1)
    while plain[at] not in "]}":
        key, after = _DECODER.raw_decode(plain, at) if plain[start] == "{" else (len(members), at)
        _, end = _DECODER.raw_decode(plain, value := _skip(plain, after))
        members.append(_Member(key, at, value, end))
        at = _skip(plain, end)
    return members


def _skip(plain: str, at: int) -> int:
    found = _GAP.match(plain, at)
    assert found
    return found.end()
