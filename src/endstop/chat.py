"""A run as a user interface shows it: the answer as it is written, tool calls, and what waits for a person.

async for update in chat.stream(agent.send, run_id, text):
    ...                      # or, over HTTP: yield chat.sse(update)
"""

import json
import re
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from endstop.core import events as ev
from endstop.core.codec import Json, dumps, jsonable
from endstop.core.outcome import ANSWERED, Outcome, Pending
from endstop.gate.ledger import is_guard_effect
from endstop.runtime import streaming

__all__ = [
    "Done", "PartialOutput", "Retracted", "TextPiece", "ToolCalled", "ToolReturned", "Update", "Waits", "sse", "stream",
]  # fmt: skip

_JSON_START = re.compile(r"[{\[]")


@dataclass(frozen=True, slots=True)
class TextPiece:
    """More text for the user, in the message `id`."""

    type: ClassVar[str] = "text"
    id: str
    text: str


@dataclass(frozen=True, slots=True)
class PartialOutput:
    """The typed answer so far, as JSON that is not yet validated. It replaces the last one."""

    type: ClassVar[str] = "partial"
    id: str
    value: Json


@dataclass(frozen=True, slots=True)
class Retracted:
    """Takes a message back. The message `id` was cut, retried or not accepted. Remove what was shown of it."""

    type: ClassVar[str] = "retracted"
    id: str


@dataclass(frozen=True, slots=True)
class ToolCalled:
    """A call is put to the gate. `actor` is the agent or team member that makes it."""

    type: ClassVar[str] = "tool_call"
    id: str
    tool: str
    args: dict[str, Json]
    actor: str


@dataclass(frozen=True, slots=True)
class ToolReturned:
    """The call `id` has ended. `value` is its result, unless that is withheld or has yet to be reviewed."""

    type: ClassVar[str] = "tool_result"
    id: str
    tool: str
    status: str
    value: Json
    reason: str


@dataclass(frozen=True, slots=True)
class Waits:
    """An approval, a question or a write in doubt waits for a person."""

    type: ClassVar[str] = "waits"
    pending: Pending


@dataclass(frozen=True, slots=True)
class Done:
    """The last update."""

    type: ClassVar[str] = "done"
    outcome: Outcome[Any]


Update = TextPiece | PartialOutput | Retracted | ToolCalled | ToolReturned | Waits | Done


async def stream(
    method: Callable[..., Coroutine[Any, Any, Outcome[Any]]], /, *args: Any, **kwargs: Any
) -> AsyncGenerator[Update]:
    """The updates of `agent.run`, `send` or `resume`, called with these arguments.

    If the answer is text, the last message that is not retracted is that answer. Closing the iterator early
    interrupts the run, and it can be resumed.
    """
    display = Display(is_typed=getattr(getattr(method, "__self__", None), "output", None) not in (None, str))
    async with aclosing(streaming.stream(method, *args, **kwargs)) as events:
        async for event in events:
            for update in display.updates(event):
                yield update


def sse(update: Update) -> bytes:
    """An update as a server-sent event, whose data is its fields and its `type`."""
    data = json.loads(dumps({"type": update.type, **jsonable(update)}, exact_as_text=True))
    return f"event: {update.type}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


@dataclass
class _Shown:
    """One reply, as far as the user has seen it."""

    pieces: list[str] = field(default_factory=list)
    length: int = 0
    parsed_length: int = 0
    value: Json = None


class Display:
    """Turns a run's events, and last its outcome, into updates. `is_typed` is for an agent with an output type."""

    def __init__(self, *, is_typed: bool) -> None:
        self._is_typed = is_typed
        self._writing: dict[str, _Shown] = {}
        self._candidates: dict[str, str] = {}  # whole replies with no call, each of which may be the answer

    def updates(self, event: ev.Event | ev.TextDelta | Outcome[Any]) -> Iterator[Update]:
        match event:
            case ev.TextDelta(id, text, answers=True):
                yield from self._write(id, text)
            case ev.Retried(id) | ev.Abandoned(id) | ev.Refused(id) if self._writing.pop(id, None):
                yield Retracted(id)
            case ev.Replied(id, reply) if shown := self._writing.pop(id, None):
                if reply.problem or (reply.calls and shown.value is not None):
                    yield Retracted(id)
                elif not reply.calls:
                    self._candidates[id] = "".join(shown.pieces)
            case ev.Completed(id, {"objection": _}) if not is_guard_effect(id):
                yield from self._retract_candidates()
            case ev.Proposed(id, tool, args) if not is_guard_effect(id):
                yield ToolCalled(id, tool, args, event.actor)
            case ev.Returned(id, result) if not is_guard_effect(id):
                result = result.withheld("It waits for a review.") if result.review else result
                yield ToolReturned(id, result.tool, result.status, result.value, result.reason)
            case Outcome():
                yield from self._end(event)

    def _write(self, id: str, text: str) -> Iterator[Update]:
        if id not in self._writing:
            yield from self._retract_candidates()  # a pattern that drafts and revises shows its latest draft
        shown = self._writing.setdefault(id, _Shown())
        shown.pieces.append(text)
        shown.length += len(text)
        if not self._is_typed:
            yield TextPiece(id, text)
        elif shown.length > shown.parsed_length * 1.02:  # so that parsing a long answer again and again stays linear
            shown.parsed_length = shown.length
            if (value := _partial_json("".join(shown.pieces))) not in (None, shown.value):
                shown.value = value
                yield PartialOutput(id, value)

    def _retract_candidates(self) -> Iterator[Update]:
        yield from map(Retracted, self._candidates)
        self._candidates.clear()

    def _end(self, outcome: Outcome[Any]) -> Iterator[Update]:
        yield from map(Retracted, self._writing)
        if outcome.why not in ANSWERED:
            yield from self._retract_candidates()
        elif isinstance(outcome.value, str) and list(self._candidates.values()) != [outcome.value]:
            yield from self._retract_candidates()
            yield TextPiece("answer", outcome.value)
        yield from map(Waits, outcome.pending)
        yield Done(outcome)


def _partial_json(text: str) -> Json:
    from pydantic_core import from_json

    with suppress(ValueError, TypeError):
        if start := _JSON_START.search(text):
            whole = text[start.start() :].rstrip("0123456789.+-")  # or 250 would first be shown as 25
            return from_json(whole, allow_partial="trailing-strings", allow_inf_nan=False)
    return None
