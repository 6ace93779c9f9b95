"""Plays a pattern for each turn, and carries the conversation from one turn to the next."""

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

from endstop.core import events as ev
from endstop.core.codec import Json, as_text, jsonable
from endstop.core.errors import UsageError
from endstop.core.messages import Message, assistant, system
from endstop.core.outcome import Stop, Why
from endstop.core.transcript import Transcript
from endstop.gate.calls import results_of
from endstop.kernel.run import Pattern, Run, Turn
from endstop.runtime.engine.session import Session
from endstop.runtime.frames import Frames


class Answered(NamedTuple):
    """What the pattern returned, and that as JSON, as the guards left it."""

    value: Any
    accepted: Json


class Conversation:
    """An agent's turns in one run.

    `session` is the one that owns the run now, and `instructions` are the agent's. Both are set before a turn.
    """

    session: Session

    def __init__(self, pattern: Pattern) -> None:
        self._pattern, self.instructions, self._instructed = pattern, "", ""
        self._history = Transcript()
        self.turn = Turn(self._history)
        self._heard = False
        self._frames: Frames | None = None
        self._answered: Answered | None = None

    async def play(self, said: ev.Said) -> Answered:
        ledger = self.session.ledger
        history = self._so_far() if self._heard else self._history
        self._history = self._with_instructions(history) + said.earlier + ledger.interjections[self.turn.read :]
        run, self._heard = self._begin([said.message]), False
        if refusal := said.blocked or await run.review(said.review):
            raise Stop(ledger.stop.why if ledger.stop else Why.BLOCKED, refusal)
        self._heard = True
        answered = await self._answer(run)
        while unread := run.interjections():
            self._history = self._so_far()
            first, answered = answered.accepted, await self._answer(run := self._begin(unread))
            if isinstance(first, str) and isinstance(answered.accepted, str) and not run.output:
                answered = Answered(both := f"{first}\n\n{answered.accepted}", both)  # the user has seen neither
        return answered

    def _with_instructions(self, history: Transcript) -> Transcript:
        """The history under the agent's instructions, the run's own, and those for the output type."""
        output, own = self.session.setup.output, self.session.ledger.settings.instructions
        text = "\n\n".join(filter(None, [self.instructions, own, output.instructions if output else ""]))
        if text == self._instructed:
            return history
        rest, self._instructed = history[bool(self._instructed) :], text
        return Transcript([system(self.session.setup.scrub(text)), *rest] if text else rest)

    def _begin(self, messages: list[Message]) -> Run:
        setup, read = self.session.setup, len(self.session.ledger.interjections)
        self.turn = Turn(self._history + messages, setup.output.schema if setup.output else None, read=read)
        self._answered = None
        scope = setup.root_scope
        if isinstance(scope.frames, Frames):  # the agent's is shared by its runs
            self._frames = replace(scope.frames, abandoned=self._frames.abandoned if self._frames else {})
            scope = replace(scope, frames=self._frames)
        return self.session.new_run(self.turn, scope)

    async def _answer(self, run: Run) -> Answered:
        turn = self.turn
        if not inspect.isawaitable(work := self._pattern(run, turn.opening[-1].text)):
            advice = " This one makes a pattern, so call it, as in pattern=with_memory(memory)." * callable(work)
            raise UsageError(f"A pattern must be `async def pattern(run, task)`.{advice}")
        value = await work
        checked, calls = turn.accepted or (None, 0)
        if checked is None or calls != len(run.calls) or checked.value != jsonable(value):
            checked = await replace(run, _scope=replace(run._scope, final=True)).finish(value)
        if checked.objection:
            raise Stop(Why.ANSWER_REJECTED, checked.objection)
        self._answered = Answered(value, jsonable(checked.value))  # a copy, since the caller may change the value
        return self._answered

    def _so_far(self) -> Transcript:
        messages = self.turn.kept or self.turn.opening
        if messages[-1].calls:
            messages += results_of(messages[-1].calls, self.session.ledger.finished, "The turn ended before this ran.")
        if self._answered and messages[-1].role != "assistant":
            messages += [assistant(as_text(self._answered.accepted) or "(no answer)")]
        return messages
