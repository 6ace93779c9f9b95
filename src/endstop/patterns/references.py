"""References to earlier results in a plan's arguments, such as `#E1` and `#E1.customers[0].email`.

Text that is meant as a reference is resolved or refused. It never reaches a tool as it stands.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from endstop.core.codec import Json, as_text
from endstop.core.effects import UNKNOWN

Reference = re.Match[str]

_KEY = re.compile(r"""\.(\w+)|\[(-?\d{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]""")
_NO_COLOUR = r"(?![\da-fA-F]{5}(?:[\da-fA-F]{2})?\b)"
_REFERENCE = re.compile(rf"#E{_NO_COLOUR}(\d{{1,9}})((?:{_KEY.pattern})*)")
# What follows a reference that goes on in a syntax that is not known here.
_GOES_ON = re.compile(r"[\[(]|->|\.[\[*]|-?[A-Za-z_]")
# A reference in the braces or the spelling of another language.
_FOREIGN = re.compile(r"(?:[${<]\s*#?[Ee]|#e|#\s*\{E|# E)\d{1,2}\b|(?<![#\w])E\d{1,2}(?:\.[a-z_]|\[)")


def references(value: Any) -> list[Reference]:
    return [found for text in _texts(value) for found in _REFERENCE.finditer(text)]


def misspelt(value: Any) -> list[str]:
    """The texts that hold something like a reference, which cannot be resolved."""
    return [
        text
        for text in _texts(value)
        if _FOREIGN.search(text) or any(_GOES_ON.match(text, found.end()) for found in _REFERENCE.finditer(text))
    ]


def filled(value: Any, fill: Callable[[Reference], Any]) -> Any:
    """`value` with `fill(reference)` for each reference. One that is a whole argument keeps its type.

    What is filled in is never searched for references.
    """
    if isinstance(value, dict):
        return {key: filled(item, fill) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [filled(item, fill) for item in value]
    if not isinstance(value, str):
        return value
    if whole := _REFERENCE.fullmatch(value):
        return fill(whole)
    for reference in _REFERENCE.finditer(value):
        if (found := fill(reference)) is UNKNOWN:
            return UNKNOWN
        if found is None and reference[2]:
            raise LookupError(f"{reference[0]} has no value.")
    return _REFERENCE.sub(lambda reference: as_text(fill(reference)), value)


def resolve(results: Mapping[int, Json], reference: Reference) -> Json:
    """The part of a step's result that a reference names. Raises `LookupError` if there is none."""
    try:
        value = results[int(reference[1])]
        for key in map("".join, _KEY.findall(reference[2])):
            value = value[int(key) if isinstance(value, list) else key]
    except (LookupError, TypeError, ValueError):
        raise LookupError(f"{reference[0]} has no value.") from None
    return value


def whole_uses(value: Any, schema: Json, definitions: dict[str, Json]) -> Iterator[tuple[int, dict[str, Json]]]:
    """Each step whose whole result fills a place in `value`, with the schema of that place."""
    if not isinstance(schema, dict):
        return
    if isinstance(value, str) and (whole := _REFERENCE.fullmatch(value)) and not whole[2]:
        yield int(whole[1]), schema | ({"$defs": definitions} if definitions else {})
    for option in schema.get("anyOf", [schema]) if isinstance(value, dict | list | tuple) else ():
        known = definitions.get(option.get("$ref", "").rpartition("/")[2], option) if isinstance(option, dict) else {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = known.get("items") if isinstance(key, int) else known.get("properties", {}).get(key)
            yield from whole_uses(item, inner, definitions)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _texts(item)
