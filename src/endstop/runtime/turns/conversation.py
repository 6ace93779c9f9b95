"""Plays a pattern for each turn, and carries the conversation from one turn to the next."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from endstop.core import events as ev
from endstop.core.codec import Json, as_text, jsonable
from endstop.core.errors import UsageError
from endstop.core.messages import Message, assistant, system
from endstop.core.outcome import Stop, Why
from endstop.core.results import ToolResult
from endstop.core.transcript import Transcript
from endstop.gate.calls import CallRecord
from endstop.kernel.run import Pattern, Turn
from endstop.runtime.engine.session import Session


class Answered(NamedTuple):
    """What the pattern returned, and that as JSON, as the guards left it."""

    value: Any
    accepted: Json


class Conversation:
    def __init__(self, session: Session, pattern: Pattern, instructions: str) -> None:
        self._session, self._pattern = session, pattern
        self._history = Transcript([system(instructions)] if instructions else [])
        self.turn = Turn(self._history)
        self._heard = False
        self._answered: Answered | None = None

    async def play(self, said: ev.Said) -> Answered:
        session = self._session
        if self._heard:
            self._history = self._so_far()
        output = session.setup.output
        self.turn = turn = Turn(self._history + [said.message], output.schema if output else None)
        self._heard, self._answered = False, None
        run = session.new_run(turn, session.setup.root_scope)
        if refusal := said.blocked or await run.review(said.review):
            raise Stop(session.ledger.stop.why if session.ledger.stop else Why.BLOCKED, refusal)
        self._heard = True
        if not inspect.isawaitable(work := self._pattern(run, said.message.text)):
            advice = " This one makes a pattern, so call it, as in pattern=with_memory(memory)." * callable(work)
            raise UsageError(f"A pattern must be `async def pattern(run, task)`.{advice}")
        value = await work
        checked, calls = turn.accepted or (None, 0)
        if checked is None or calls != len(run.calls) or checked.value != jsonable(value):
            checked = await run.finish(value)
        if checked.objection:
            raise Stop(Why.ANSWER_REJECTED, checked.objection)
        self._answered = Answered(value, checked.value)
        return self._answered

    def _so_far(self) -> Transcript:
        messages = self.turn.kept or self.turn.opening
        if messages[-1].calls:
            messages += _results(messages[-1], self._session.ledger.finished)
        if self._answered and messages[-1].role != "assistant":
            messages += [assistant(as_text(self._answered.accepted) or "(no answer)")]
        return messages


def _results(asked: Message, finished: Sequence[CallRecord]) -> list[Message]:
    """An answer to each call of a turn that was left unfinished: its result if it has one."""
    known = {call.proposed.call_id: call.result for call in finished if call.result}
    results = [
        known.get(call.id) or ToolResult(call.tool, "denied", reason="The turn ended before this ran.", call_id=call.id)
        for call in asked.calls
    ]
    return [(result.withheld("Nobody reviewed it.") if result.review else result).message for result in results]
