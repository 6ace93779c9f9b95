"""Something pending, with all that a person needs to decide it."""

from collections.abc import Iterable
from dataclasses import dataclass

from endstop.console.history import History
from endstop.console.service import refusal
from endstop.console.timeline import Row, rows_of
from endstop.console.tokens import Caller
from endstop.console.watching import Item
from endstop.core.outcome import Why

RECENT_ROWS = 30


@dataclass(frozen=True)
class Card:
    """`earlier` counts the rows before `conversation`, and `refusal` is why the reader cannot decide."""

    item: Item
    conversation: list[Row]
    earlier: int
    refusal: str
    halted: bool


def cards_of(history: History, items: Iterable[Item], caller: Caller) -> list[Card]:
    ledger = history.ledger
    # What the card itself shows is left out of its conversation.
    shown = {seq for seq, _, event in history.entries if getattr(event, "id", None) in ledger.open}
    rows = [row for row in rows_of(history) if row.seq not in shown]
    halted = bool(ledger.write and ledger.write.why is Why.HALTED)
    earlier = max(0, len(rows) - RECENT_ROWS)
    return [Card(item, rows[earlier:], earlier, refusal(caller, item), halted) for item in items]
