"""How items enter a prompt: cleaned, delimited, and with an id to cite."""

import re
from collections.abc import Iterable

from endstop.guards.finders.text import Piece, covered
from endstop.guards.finders.tokens import control_tokens
from endstop.memory.items import Item

_DELIMITER = re.compile(r"<(?=\s{0,9}/?\s{0,9}memory)", re.IGNORECASE)
_BRACKETS = re.compile(r"\[([^\[\]]{1,400})\]")
_ID = re.compile(r"\bm[0-9a-f]{12}\b")


def cleaned(text: str) -> str:
    """Without chat formats' tokens, terminal escapes and lone surrogates. A space stands in, so no halves join."""
    text = text.encode(errors="replace").decode()
    return covered(text, control_tokens(Piece(text)), lambda hit: " ").strip()


def slots(items: Iterable[Item]) -> str:
    """Only the id, source, trust and text of each are shown, and no text can close its own slot."""
    return "\n".join(
        f'<memory id="{item.id}" source="{_attribute(item.source)}" trust="{item.trust}">\n'
        f"{_DELIMITER.sub('&lt;', item.text)}\n</memory>"
        for item in items
    )


def citations(text: str) -> list[str]:
    """The ids that stand in square brackets, in order."""
    return list(dict.fromkeys(id for inside in _BRACKETS.findall(text) for id in _ID.findall(inside)))


def _attribute(text: str) -> str:
    return re.sub(r'["<>\s]+', " ", text)[:200]
