"""Runs an agent's turns. Replay is the same loop with the handlers off, and resume is replay followed by live work."""

import asyncio
import copy
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.codec import Json, as_text, jsonable
from endstop.core.decisions import Decision
from endstop.core.errors import Diverged, JournalError, UsageError
from endstop.core.messages import Call, Message, Part, Text, user
from endstop.core.outcome import ANSWERED, Outcome, Pending, Stop, Why
from endstop.core.results import Mode
from endstop.gate.ledger import ASIDE, is_guard_effect
from endstop.kernel.run import Pattern
from endstop.kernel.saga import Saga
from endstop.kernel.scheduler import Request, Scheduler
from endstop.kernel.scope import Scope
from endstop.policy.machine import explain
from endstop.runtime.cache import BYTES_PER_EVENT
from endstop.runtime.driver import drive, perform
from endstop.runtime.earlier_messages import screened_result
from endstop.runtime.engine.effect_runner import EffectRunner
from endstop.runtime.engine.guards import judge, screen_offer
from endstop.runtime.engine.log import WAITS, Log, no_such_run
from endstop.runtime.engine.session import DELIVERED, Observer, Session
from endstop.runtime.inputs import Instructions, of_context, written
from endstop.runtime.operator.decisions import decide
from endstop.runtime.setup import Setup, resumed_versions
from endstop.runtime.threads import invoke
from endstop.runtime.turns import divergence
from endstop.runtime.turns.conversation import Conversation

OnPending = Callable[[Pending], Decision | Awaitable[Decision | None] | None]

POLL_SECONDS = 1.0
_RANK = {why: rank for rank, why in enumerate(Why)}


@dataclass(frozen=True)
class AgentSpec:
    """The parts of an agent that a `Gate` lacks."""

    pattern: Pattern
    instructions: str  # with those for the output type, for an agent that is a tool or a team's member
    versions: ev.Versions
    on_pending: OnPending | None
    given_instructions: Instructions = ""
    deps_from: Callable[[Mapping[str, Any]], Any] | None = None


@dataclass(eq=False)
class IdleRun:
    """A run between two owners, as a replay would leave it. The next owner reads only the events that came since."""

    log: Log
    conversation: Conversation
    scheduler: Scheduler | None = None
    open_sagas: list[Saga[Any]] = field(default_factory=list)

    def __del__(self) -> None:
        if self.scheduler:  # nobody took it, and its branches must be closed innermost first
            self.scheduler.close()

    @property
    def events(self) -> int:
        """Its weight in a cache."""
        return self.log.ledger.seq + self.log.size // BYTES_PER_EVENT


class Runner:
    """An agent's run, while this process owns it or replays it."""

    def __init__(
        self,
        setup: Setup,
        spec: AgentSpec,
        run_id: str,
        observer: Observer | None,
        *,
        strict: bool = False,
        deps: Any = None,
    ) -> None:
        self._setup, self._spec, self._observer, self._strict, self._deps = setup, spec, observer, strict, deps
        self._difference: Exception | None = None
        self._effects: EffectRunner | None
        self._timer: asyncio.TimerHandle
        self._take(IdleRun(Log(setup.store, run_id, setup.policy, strict=strict), Conversation(spec.pattern)))

    def _take(self, run: IdleRun) -> None:
        self.log, self.ledger, self._conversation = run.log, run.log.ledger, run.conversation
        self._session = self._conversation.session = Session(self._setup, self.log, perform, self._observer)
        self._session.open_sagas = run.open_sagas
        self._effects, run.scheduler = EffectRunner(self._session, run.scheduler) if run.scheduler else None, None
        self._session.on_notes = lambda: self._effects.wake() if self._effects else None
        self.log.listener = self._on_live
        if self.ledger.seq:
            self._set_up(self.ledger.context)

    def _set_up(self, context: dict[str, Json]) -> None:
        """Work out what depends on the run: the agent's instructions, and the tools' dependencies."""
        spec, deps = self._spec, self._deps
        self._conversation.instructions = written(spec.given_instructions, context)
        if deps is None and spec.deps_from:
            deps = of_context("deps_from", spec.deps_from, context)
        if deps is not None:
            self._session.setup = copy.copy(self._setup)
            self._session.setup.deps = deps

    def close(self) -> None:
        self.log.close()
        if self._effects:
            self._effects.close()
        # Without this reference back to the runner, a finished run is freed at once, and not by the collector.
        self._session.on_notes = lambda: None

    def rest(self) -> IdleRun | None:
        """Give the run up, to be cached, if it is a conversation at rest. A first turn is quick enough to replay."""
        ledger, effects, session = self.ledger, self._effects, self._session
        self.log.close()
        if self.log.failure or not (effects and ledger.stopped and ledger.turn > 1):
            return None
        is_inside_tool = any(map(effects.scheduler.is_descended, effects.scheduler.waiting))
        if is_inside_tool and session.setup is not self._setup:  # that tool may hold this owner's deps
            return None
        self._effects = None
        session.receivers.clear()
        del self._conversation.session
        return IdleRun(self.log, self._conversation, effects.scheduler, session.open_sagas)

    def start(self, context: dict[str, Json], settings: ev.Settings, budget: Budget | None) -> None:
        self._set_up(context)
        name, nonce, versions = self._setup.name, secrets.token_hex(12), self._spec.versions
        self.log.append(ev.Opened(name, nonce, versions, context, settings=self._if_changed(settings), budget=budget))

    def _if_changed(self, settings: ev.Settings) -> ev.Settings | None:
        settings = replace(settings, has_deps=True) if self._deps is not None else settings
        return None if settings == self.ledger.settings else settings

    def replay(self, cached: IdleRun | None = None) -> None:
        """Fold the journal, from where `cached` ends if the journal still begins with that."""
        unread = IdleRun(self.log, self._conversation)
        for run in filter(None, [cached, unread]):
            if cached:
                self.close()
                run.log.locks[:] = unread.log.locks
                self._take(run)
            self.log.listener = self._on_recorded
            if self.log.load():
                break
        self.log.listener = self._on_live
        if not self.ledger.seq:
            raise no_such_run(self.log.store, self.ledger.run_id)
        if self._difference:
            raise self._difference
        if self._strict:
            divergence.check_tools(self._session)
            if self.ledger.stopped and self.ledger.stopped.why in ANSWERED and self._stop().why not in ANSWERED:
                waiting = next(iter(self._effects.scheduler.waiting.values()), None) if self._effects else None
                raise divergence.diverged(self._session, "the agent goes on", "the end", divergence.describe(waiting))

    def _on_recorded(self, entry: ev.Entry) -> None:
        event, session, effects = entry.event, self._session, self._effects
        if isinstance(event, ev.Opened) and event.owner:
            raise UsageError(
                f"Run {self.ledger.run_id!r} is kept by a Gate, for a loop that is not Endstop's. Use the Gate."
            )
        if isinstance(event, ev.Opened):
            self._set_up(event.context)
        if isinstance(event, ev.Resumed) and event.versions:
            self._difference = None  # that change was journalled, so only what follows it must match
        if effects and not is_guard_effect(id := getattr(event, "id", ASIDE)):
            self._compare(entry, effects, effects.scheduler.waiting.get(id))
        if self._strict:
            session.notify(event)
        self._deliver(entry)

    def _compare(self, entry: ev.Entry, effects: EffectRunner, request: Request | None) -> None:
        event, session = entry.event, self._session
        if isinstance(event, divergence.Asked):
            if (ending := effects.scheduler.ending) and ending.error and not isinstance(ending.error, Stop):
                raise ending.error
            divergence.check_request(session, event, request, self._spec.pattern, strict=False)
        if not self._strict or self._difference:
            return
        try:
            if isinstance(event, divergence.Asked):
                divergence.check_request(session, event, request, self._spec.pattern, strict=True)
            elif self.ledger.versions.policy != self._spec.versions.policy:
                divergence.check_verdict(session, entry, request)
        except Diverged as error:
            self._difference = error

    def _on_live(self, entry: ev.Entry) -> None:
        if self._session.is_watched:
            self._session.notify(entry.event)
        if type(entry.event) is ev.Said:
            self._deliver(entry)
        elif type(entry.event) in DELIVERED:
            self._session.route(entry)

    def _deliver(self, entry: ev.Entry) -> None:
        if type(entry.event) is ev.Said:
            if self._effects:
                self._effects.close()
            self._session.open_sagas.clear()  # closing a turn's branches orphans any that they had open
            self._effects = EffectRunner(
                self._session, Scheduler(str(self.ledger.turn), self._conversation.play(entry.event))
            )
        else:
            self._session.route(entry)

    @property
    def is_over(self) -> bool:
        """Whether the turn has ended and that is journalled, so that a resume has nothing to do."""
        ledger, ending = self.ledger, self._effects.scheduler.ending if self._effects else None
        has_ended = (ending or ledger.stop) and not ledger.write and not self._session.open_sagas
        return bool(has_ended and ledger.stopped and ledger.stopped.why is self._stop().why)

    @property
    def waits_for_person(self) -> bool:
        """Whether the turn has asked for an approval or an answer, and has yet to act on it."""
        ledger = self.ledger
        if ledger.write or ledger.stop or not ledger.asks:
            return False
        return not any(isinstance(note, ev.Cancelled) and ledger.accepts(note) for note in self.log.notes(keep=True))

    def check_can_begin_turn(self) -> None:
        """Raise unless a new turn may begin.

        A new turn must not silently drop a write in doubt, or what a person was asked or has approved.
        """
        ledger = self.ledger
        if ledger.write or self.waits_for_person:
            what = "has a write in doubt: resolve it" if ledger.write else "waits for a person: cancel it, or decide"
            raise UsageError(f"Run {ledger.run_id!r} {what} and resume the run. Then send this message again.")
        if self._session.state.frames and not (ledger.stop or (self._effects and self._effects.scheduler.ending)):
            raise UsageError(
                f"Run {ledger.run_id!r} stopped inside a sub-task. Resume the run to finish that, or cancel it and "
                "then resume it. Then send this message again."
            )
        if self._session.open_sagas:
            raise UsageError(
                f"Run {ledger.run_id!r} stopped inside a saga. Resume it to finish that, or cancel it and then resume "
                "it to undo that. Then send this message again."
            )

    def fork(self, source: str, prefix: list[ev.Entry], mode: Mode, *, new_turn: bool) -> None:
        """Begin as a copy of `prefix`."""
        self.log.listener = self._on_recorded
        self._check_deps(any((own := getattr(each.event, "settings", None)) and own.has_deps for each in prefix))
        self.log.adopt(prefix)
        self.log.listener = self._on_live
        self.log.append(ev.Forked(source))
        self.log.append(ev.Resumed(replace(self._spec.versions, mode=mode), new_turn=new_turn))

    def _check_deps(self, has_deps: bool) -> None:
        if has_deps and self._deps is None and not self._spec.deps_from:
            raise UsageError(
                "This run has `deps` of its own, which the journal does not keep. Give deps= again, "
                "or have the agent make them from the run's context, with Agent(deps_from=function)."
            )

    def resume(
        self, budget: Budget | None = None, *, new_turn: bool = False, settings: ev.Settings | None = None
    ) -> None:
        self._check_deps(self.ledger.settings.has_deps)
        versions = resumed_versions(self.ledger.run_id, self.ledger.versions, self._spec.versions)
        notes = [note for note in self.log.notes() if self.ledger.accepts(note)]
        changed = versions if versions != self.ledger.versions else None
        settings = self._if_changed(settings or self.ledger.settings)
        self.log.append(ev.Resumed(changed, budget, new_turn=new_turn, settings=settings))
        for note in notes:
            if self.ledger.accepts(note):
                self._session.take_note(note)

    async def say(self, text: str, attachments: tuple[Part, ...] = (), earlier: tuple[Message, ...] = ()) -> None:
        """Begin a turn with the user's message, as the guards leave it."""
        if earlier:
            calls = {call.id: call for each in earlier for call in each.calls}
            earlier = tuple([await self._screened_earlier(each, calls) for each in earlier])
        self.log.append(replace(await self._screened(text, attachments), earlier=earlier))

    async def interject(self, text: str, attachments: tuple[Part, ...]) -> str:
        """Add the user's message to the turn that waits. Gives the guards' reason if they do not pass it."""
        said = await self._screened(text, attachments)
        if said.blocked or said.review:
            return said.blocked or "The message needs a review. Send it again when the turn has ended."
        words = said.message.parts[0]
        assert isinstance(words, Text)
        self.log.append(ev.Heard(words.text, said.message))
        return ""

    async def _screened(self, text: str, attachments: tuple[Part, ...]) -> ev.Said:
        session = self._session
        judgement = await judge(session, "input", "", Scope(), session.setup.scrub(text))
        if judgement.refusal:
            return ev.Said(Message("user", (Text(""),)), blocked=explain([judgement.refusal]))
        notes = (Text(f"\n[Note: {note}]", source="guard") for note in judgement.notes)
        return ev.Said(Message("user", (Text(judgement.subject), *notes, *attachments)), review=judgement.review)

    async def _screened_earlier(self, message: Message, calls: Mapping[str, Call]) -> Message:
        if message.role == "assistant" and self._setup.masks:
            return self._setup.masks.message(message)
        if message.role == "tool" and self._setup.guards_at["result"]:
            return await screened_result(self._session, calls[message.call_id], message)
        if message.role != "user" or not self._setup.guards_at["input"]:
            return message
        said = await self._screened(message.text, tuple(part for part in message.parts if not isinstance(part, Text)))
        return user("[This message is withheld.]") if said.blocked or said.review else said.message

    async def work(self) -> Outcome[Any]:
        """Go on until the turn ends or nothing can move, and for as long as `on_pending` settles what is waited for."""
        offered: set[str] = set()
        while True:
            await self._segment()
            outcome = self.outcome()
            fresh = [each for each in outcome.pending if each.run_id == outcome.run_id and each.id not in offered]
            offered.update(each.id for each in fresh)
            if not await self._offer(fresh):
                return outcome
            self.resume()

    async def _offer(self, pending: list[Pending]) -> bool:
        decided, on_pending = False, self._spec.on_pending
        for each in pending if on_pending else ():
            assert on_pending
            if (decision := await invoke(partial(on_pending, each))) is not None:
                decide(self.log.store, self.ledger, each.id, decision, racing=True)
                decided = True
        return decided

    @contextmanager
    def _polling(self) -> Iterator[None]:
        """Read the inbox every so often, so that a cancellation reaches a model or a read that hangs."""
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        try:
            yield
        finally:
            self._timer.cancel()

    def _poll(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        with suppress(JournalError):  # the next append reports it
            self._session.read_inbox()

    async def _segment(self) -> None:
        """Work until the run rests, and journal why it does."""
        try:
            with self._polling():
                await drive(self._session, self._play)
                stopped = self._stop()
                if stopped.why in ANSWERED and self._setup.holds_answers:
                    self._stream_answer()
                if stopped.why not in ANSWERED and self._offer_needs_guards():
                    offer = self._session.setup.scrub(jsonable(self._conversation.turn.best))
                    stopped = replace(stopped, offer=await screen_offer(self._session, offer))
        except (Exception, asyncio.CancelledError) as error:
            cut = isinstance(error, asyncio.CancelledError)
            with suppress(JournalError):
                self.log.append(
                    ev.Stopped(Why.INTERRUPTED) if cut else ev.Stopped(Why.ERROR, self._session.setup.describe(error))
                )
            raise
        self.log.append(stopped, durable=True)
        await self.log.commit()

    def _stream_answer(self) -> None:
        """Give those who watch the answer that the guards have passed, in place of the replies that were held back."""
        assert self._effects and self._effects.scheduler.ending
        self._session.notify(ev.TextDelta("answer", as_text(self._effects.scheduler.ending.value.accepted)))

    def _offer_needs_guards(self) -> bool:
        return self._conversation.turn.best is not None and self._setup.judges_answers

    async def _play(self) -> bool:
        """Work until no effect can move, and abandon those that nothing waits for. Gives whether the turn is over."""
        ledger, effects = self.ledger, self._effects
        while effects:
            stop = ledger.stop
            await effects.settle()
            if ledger.stop is stop:  # or else effects that were suspended before the stop must learn of it
                break
        for id in list(ledger.open):
            is_write = ledger.write and ledger.write.call.id == id
            if not is_write and not (effects and id in effects.scheduler.waiting and ledger.may_go_on(id)):
                self.log.append(ev.Abandoned(id))
        return bool(effects and effects.scheduler.ending and not ledger.write)

    def _stop(self) -> ev.Stopped:
        """Why the run cannot move. Raises what the pattern raised."""
        ledger, effects = self.ledger, self._effects
        if ledger.write and (ledger.write.doubt or not self._strict):
            return ev.Stopped(ledger.write.why, ledger.write.reason)
        if effects and (ending := effects.scheduler.ending):
            if isinstance(ending.error, Stop):
                detail = " ".join([ending.error.detail, *getattr(ending.error, "__notes__", ())]).strip()
                return ev.Stopped(ending.error.why, self._session.setup.scrub(detail))
            if ending.error:
                raise ending.error
            if ledger.degraded:
                return ev.Stopped(Why.DEGRADED, f"{ledger.degraded} is unavailable.")
            return ev.Stopped(Why.DONE)
        reasons = [ev.Stopped(each.why, each.detail) for each in (effects.suspended.values() if effects else ())]
        waits = [ev.Stopped(WAITS[each.kind], each.text) for each in ledger.pending()]
        if ledger.stop:  # only a saga that is undoing can still wait for a person
            return waits[0] if waits else ledger.stop
        reasons += waits
        unheard = "" if effects else "The task was not recorded. Send it again."
        return min(reasons, key=lambda each: _RANK[each.why], default=ev.Stopped(Why.INTERRUPTED, unheard))

    def outcome(self) -> Outcome[Any]:
        ledger, effects, output = self.ledger, self._effects, self._session.setup.output
        stopped = ledger.stopped or self._stop()
        value = self._conversation.turn.best
        if stopped.offer:
            value = value if jsonable(value) == stopped.offer.value else stopped.offer.value
        elif self._offer_needs_guards():
            value = None
        if stopped.why in ANSWERED and effects and effects.scheduler.ending:
            returned, accepted = effects.scheduler.ending.value
            value = returned if jsonable(returned) == accepted else jsonable(accepted)  # unless a guard changed it
            if output:
                value = output.restore(ledger.run_id, accepted)
        others = {
            each.id + each.run_id: each
            for suspended in (effects.suspended.values() if effects else ())
            for each in suspended.elsewhere
        }
        return Outcome(
            ledger.run_id, stopped.why, value, stopped.detail, ledger.usage, (*ledger.pending(), *others.values())
        )
