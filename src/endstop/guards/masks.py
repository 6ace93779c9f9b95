"""Keeps what a policy's `find`, `words` and `patterns` guards remove out of values that are stored before a guard runs.

These guards need no run, so they can act at once, in any process. What one would block is replaced by a mark, which
that guard refuses as it would the text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from endstop.core.codec import Json
from endstop.core.decisions import Answer, Approve, Decision, Resolve
from endstop.core.messages import Call, Message, Part, Text
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger

if TYPE_CHECKING:
    from endstop.guards.screen import Screen

_PLACES = {"user": "input", "assistant": "output", "tool": "result"}


class Masks:
    def __init__(self, screens: Iterable["Screen"]) -> None:
        self._screens = tuple(screens)

    def apply(self, place: str, value: Json, tool: str = "", *, blocks: bool = True) -> tuple[Json, dict[str, str]]:
        """`value` as it may be stored, and the reason of each guard that redacted it.

        Without `blocks`, what a guard would block is left. So is all from the first guard on that would ask a person.
        """
        reasons, marker = {}, None
        for screen in self._at(place, tool):
            action = screen.entry.action
            if (action == "block" and not blocks) or not (found := screen.masked(place, value)):
                continue
            if action == "ask":
                if marker is None:
                    break
            elif marker is None or marker.has_mark(found.value):  # no guard may remove another's mark
                value = found.value
                if action == "block":
                    marker = screen
                else:
                    reasons[screen.entry.name] = found.reason
        return value, reasons

    def has_mark(self, tool: str, args: dict[str, Json]) -> bool:
        """Whether a guard has marked these arguments as blocked."""
        return any(screen.has_mark(args) for screen in self._at("args", tool))

    def message(self, message: Message, tool: str = "", *, text: bool = True) -> Message:
        """A message with its calls masked and, with `text`, its words. `tool` is the one whose result it is."""

        def masked(part: Part) -> Part:
            if isinstance(part, Call):
                return replace(part, args=self.apply("args", part.args, part.tool)[0])
            if text and isinstance(part, Text):
                return replace(part, text=self.apply(_PLACES[message.role], part.text, tool)[0])
            return part

        parts = tuple(map(masked, message.parts))
        return message if parts == message.parts else replace(message, parts=parts)

    def _at(self, place: str, tool: str) -> Iterator["Screen"]:
        return (each for each in self._screens if place in each.entry.on and (not tool or each.covers(tool)))


def masked_decision(masks: Masks | None, ledger: Ledger, pending: str, decision: Decision) -> Decision:
    """A person's answer masked as an input, their edit as arguments, or their word on a write as its result."""
    if masks and isinstance(decision, Approve) and decision.args:
        tool = next((each.tool for each in ledger.pending() if each.id == pending), "")
        return replace(decision, args=masks.apply("args", decision.args, tool, blocks=False)[0])
    if masks and isinstance(decision, Answer):
        return replace(decision, text=masks.apply("input", decision.text)[0])
    if masks and isinstance(decision, Resolve) and ledger.write:
        return replace(decision, result=masked_result(masks, ledger.write.call, decision.result))
    return decision


def masked_result(masks: Masks, write: CallRecord, value: Json) -> Json:
    """A result as it may be stored.

    A write counts even if its result is blocked, so that stays if the policy reads it.
    """
    return masks.apply("result", value, write.tool, blocks=not (write.admitted and write.admitted.typed))[0]


def is_masking_of(stored: Json, given: Json) -> bool:
    """Whether some guard could have made `stored` of `given`. A resume needs no more, so a guard can be changed."""
    if isinstance(stored, dict) and isinstance(given, dict):
        stored, given = [list(each) for each in stored.items()], [list(each) for each in given.items()]
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(is_masking_of, stored, given))
    is_masked = isinstance(stored, str) and ("[redacted" in stored or "[blocked by " in stored)
    return is_masked or bool(stored == given)
