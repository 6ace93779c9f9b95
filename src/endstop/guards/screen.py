"""Puts one entry of a policy's `guards` to work: a search, and what to do about its hits at each place.

A verdict's reason is journalled and shown to the model, so it names the kind of thing found and never the thing.
Grounding is the exception: what it finds is the model's own invention.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from endstop.core.codec import Json
from endstop.core.effects import ToolCall
from endstop.core.results import ToolResult
from endstop.guards.finders.text import Hit, Piece, covered, pieces, rewrite
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.policy.ir import Filter, covers

MAX_CHARS = 1_000_000
MAX_CLASSIFIED_CHARS = 100_000
_MAX_NAMED = 10

Search = Callable[[Any, Sequence[Piece]], list[list[Hit]]]  # it takes the run, which only grounding reads

_PLACES = {"input": "the message", "args": "the arguments", "result": "the result", "output": "the answer"}
_FOUND = {
    "words": "Found a forbidden word in {place}.",
    "patterns": "Found a forbidden pattern in {place}.",
    "topics": "Found a forbidden topic in {place}: {what}.",
    "moderate": "Flagged {place} for: {what}.",
    "grounded": "No tool result or user's message supports this in {place}: {what}. Look it up, or show the working.",
}


@dataclass(frozen=True)
class Screen:
    entry: Filter
    search: Search

    def covers(self, tool: str) -> bool:
        return not self.entry.tools or any(covers(pattern, tool) for pattern in self.entry.tools)

    async def judge(self, run: Run, place: str, value: Json) -> Verdict | None:
        entry, shown = self.entry, pieces(value)
        is_slow = entry.kind in ("topics", "moderate")
        limit = MAX_CLASSIFIED_CHARS if is_slow else MAX_CHARS
        if (size := sum(len(piece.text) for piece in shown)) > limit:
            return Verdict(
                "deny", f"This guard reads at most {limit} characters, and found {size} in {_PLACES[place]}."
            )
        if not size:
            return None
        # A step keeps a model off the event loop. It journals its arguments, so the text is not passed as one.
        search = partial(self.search, run, shown)
        found = await run.step(entry.name, search) if is_slow else search()
        if entry.action == "block":
            found = [[*some, *self._marks(piece)] for piece, some in zip(shown, found, strict=True)]
        if not (hits := _by_piece(shown, found)):
            return None
        if entry.action != "redact":
            return Verdict("deny" if entry.action == "block" else "ask", self._describe(place, hits), role=entry.role)
        return self._redaction(place, value, hits)

    def masked(self, place: str, value: Json) -> Verdict | None:
        """The redaction of what is found in `value`, whatever the action. It is for a search that needs no run."""
        shown = pieces(value)
        if sum(len(piece.text) for piece in shown) > MAX_CHARS:
            return None
        hits = _by_piece(shown, self.search(None, shown))
        return self._redaction(place, value, hits) if hits else None

    def has_mark(self, value: Json) -> bool:
        """Whether `value` holds the mark that stands for something that this guard blocks."""
        return self.entry.action == "block" and any(map(self._marks, pieces(value)))

    @cached_property
    def _mark(self) -> re.Pattern[str]:
        return re.compile(rf"\[blocked by {re.escape(self.entry.name)}(?:: (\w{{1,20}}))?\]")

    def _marks(self, piece: Piece) -> list[Hit]:
        return [Hit(*found.span(), found[1] or "blocked text") for found in self._mark.finditer(piece.text)]

    def _redaction(self, place: str, value: Json, hits: dict[Piece, list[Hit]]) -> Verdict:
        left = rewrite(value, lambda piece: covered(piece.text, hits.get(piece, ()), self._mask))
        return Verdict("redact", self._describe(place, hits), left)

    def _describe(self, place: str, hits: dict[Piece, list[Hit]]) -> str:
        quote = self.entry.kind == "grounded"
        names = [each.text[hit.start : hit.end][:60] if quote else hit.label for each in hits for hit in hits[each]]
        what = ", ".join(list(dict.fromkeys(names))[:_MAX_NAMED])
        found = _FOUND.get(self.entry.kind, "Found in {place}: {what}.").format(place=_PLACES[place], what=what)
        return f"{found} {self.entry.say}".strip()

    def _mask(self, hit: Hit) -> str:
        label = "" if self.entry.kind in ("words", "patterns") else f" {hit.label}"
        if self.entry.action == "block":
            return f"[blocked by {self.entry.name}{label and ':'}{label}]"
        return f"[redacted{label}]"

    def guards(self) -> Iterator[Guard]:
        """A guard for each place, so that a place with none costs nothing, and replies stream unless one must not."""
        on, action = self.entry.on, self.entry.action
        # Only an answer has to be grounded, and a reply may be a pattern's rough work.
        if (
            self.entry.kind != "grounded"
            and action != "ask"
            and ("output" in on or ("args" in on and action == "redact"))
        ):
            yield _OnReply(self)
        for place in on:
            yield {"input": _OnInput, "args": _OnArgs, "result": _OnResult, "output": _OnOutput}[place](self)


def _by_piece(shown: Sequence[Piece], found: Sequence[Sequence[Any]]) -> dict[Piece, list[Hit]]:
    return {piece: [Hit(*hit) for hit in some] for piece, some in zip(shown, found, strict=True) if some}


@dataclass(frozen=True)
class Placed(Guard):
    screen: Screen

    @property
    def name(self) -> str:
        return self.screen.entry.name


class _OnInput(Placed):
    async def on_input(self, run: Run, text: str) -> Verdict | None:
        return await self.screen.judge(run, "input", text)


class _OnArgs(Placed):
    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        return await self.screen.judge(run, "args", call.args) if self.screen.covers(call.tool) else None


class _OnResult(Placed):
    async def on_result(self, run: Run, call: ToolCall, result: ToolResult) -> Verdict | None:
        said = result.value if result.ok else result.reason
        return await self.screen.judge(run, "result", said) if self.screen.covers(call.tool) else None


class _OnOutput(Placed):
    async def on_output(self, run: Run, answer: Json) -> Verdict | None:
        return await self.screen.judge(run, "output", answer)


class _OnReply(Placed):
    """Acts before the model's words are journalled or streamed. A call is blocked later, so that it has a denial."""

    async def on_reply(self, run: Run, reply: dict[str, Json]) -> Verdict | None:
        screen, entry = self.screen, self.screen.entry
        left = {"text": reply["text"], "calls": [dict(call) for call in reply["calls"]]}
        parts = [("output", left, "text")] if "output" in entry.on else []
        if "args" in entry.on and entry.action == "redact":
            parts += [("args", call, "args") for call in left["calls"] if screen.covers(call["tool"])]
        reasons: dict[str, None] = {}
        for place, holder, key in parts:
            if verdict := await screen.judge(run, place, holder[key]):
                if verdict.action != "redact":
                    return verdict
                holder[key], reasons[verdict.reason] = verdict.value, None
        return Verdict("redact", " ".join(reasons), left) if reasons else None
