"""How items enter a prompt: cleaned, delimited, and with an id to cite."""

import re
from collections.abc import Iterable

from endstop.guards.finders.text import Piece, covered
from endstop.guards.finders.tokens import control_tokens
from endstop.memory.items import Item

_PASSES = 4
_DELIMITER = re.compile(r"<(?=\s{0,9}/?\s{0,9}memory)", re.IGNORECASE)
_BRACKETS = re.compile(r"\[([^\[\]]{1,400})\]")
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")
_ID = re.compile(r"\bm[0-9a-f]{12}\b")


def cleaned(text: str) -> str:
    """The text without chat formats' tokens, terminal escapes and lone surrogates. A space stands in for each."""
    text = text.encode(errors="replace").decode()
    for _ in range(_PASSES):
        if not (hits := list(control_tokens(Piece(text)))):
            return text.strip()
        text = covered(text, hits, lambda hit: " ")
    return text.replace("<", " ").strip()  # each pass made a new delimiter of what stood around the last


def escaped(source: str) -> str:
    """A file's name with its odd bytes escaped.

    A file's name may hold bytes that are not UTF-8. Cleaned away, they would make two files one source.
    """
    return source.encode(errors="backslashreplace").decode()


def unescaped(source: str) -> str:
    return _ESCAPED_BYTE.sub(lambda found: chr(int(found[1], 16)), source)


def slots(items: Iterable[Item]) -> str:
    """Write items for a prompt.

    Only the id, source, trust and text of each are shown, and no text can close its own slot.
    """
    return "\n".join(delimited(item.id, item.source, item.trust, item.text) for item in items)


def delimited(id: str, source: str, trust: str, text: str) -> str:
    inside = _DELIMITER.sub("&lt;", cleaned(text))
    return f'<memory id="{id}" source="{_attribute(source)}" trust="{trust}">\n{inside}\n</memory>'


def slotted(text: str) -> list[str]:
    """The ids of the slots in `text`."""
    return re.findall(r'<memory id="(\w+)"', text)


def citations(text: str) -> list[str]:
    """The ids that stand in square brackets, in order."""
    return list(dict.fromkeys(id for inside in _BRACKETS.findall(text) for id in _ID.findall(inside)))


def _attribute(text: str) -> str:
    return re.sub(r'["<>\s]+', " ", text)[:200]
