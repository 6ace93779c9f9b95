"""The handle that a pattern receives. Whatever a pattern does through it is gated, budgeted and journalled."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, Protocol, TypeVar

from endstop.core.budget import Budget
from endstop.core.codec import Json, jsonable
from endstop.core.decisions import Answer, Approve, Reject
from endstop.core.effects import (
    UNKNOWN,
    Checked,
    Clock,
    Effect,
    Finish,
    ModelCall,
    Note,
    Plan,
    Planned,
    Preview,
    Question,
    Random,
    Sleep,
    Step,
    ToolCall,
)
from endstop.core.errors import UsageError, suggestion
from endstop.core.events import ROOT_ACTOR, Versions
from endstop.core.messages import Call, Message, Text, system, user
from endstop.core.model import DEFAULT_OPTIONS, Model, Options, Reply, ToolSpec
from endstop.core.outcome import Usage, Why, moment
from endstop.core.results import ToolEffect, ToolResult
from endstop.core.transcript import Transcript
from endstop.gate.budgets import ROOT, remaining
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.kernel.saga import Saga, StepFailed
from endstop.kernel.scheduler import Fork, Request, as_work
from endstop.kernel.scope import Limit, Scope

T = TypeVar("T")
Pattern = Callable[["Run", str], Awaitable[Any]]
Ask = Callable[[Transcript, Options], Awaitable[Reply]]
View = Callable[["Run", Transcript, Options, Ask], Awaitable[Reply]]


class Watcher(Protocol):
    """Stands between a team's member and the scheduler. It can refuse an effect, but has no way round the gate."""

    async def perform(self, effect: Effect, scope: Scope) -> Any: ...

    async def seen(self, result: ToolResult) -> ToolResult: ...


@dataclass
class Turn:
    """One task and its answer. `opening` is the conversation up to and including the task."""

    opening: Transcript
    output: dict[str, Json] | None = None
    inner: Callable[[Json], Checked] | None = None  # checks an answer that is not the run's own
    kept: Transcript | None = None
    read: int = 0  # how many of the run's interjections the pattern has been given, or the opening holds
    best: Any = None
    accepted: tuple[Checked, int] | None = None  # with the number of calls that had finished by then

    @classmethod
    def nested(cls, instructions: str = "", task: str = "") -> Turn:
        """A conversation of its own, whose answer is not the run's."""
        return cls(Transcript([*([system(instructions)] if instructions else []), user(task)]), inner=Checked)


@dataclass(frozen=True, eq=False)
class Run:
    """A pattern's handle on its run.

    A pattern is `async def pattern(run, task)`. It is run again on every resume, with the recorded results.

    So it must be deterministic: take the time, random numbers and all I/O from here.
    """

    _ledger: Ledger
    _specs: Mapping[str, ToolSpec]
    _effects: Mapping[str, ToolEffect]
    _turn: Turn
    _scope: Scope = field(default_factory=Scope)
    _open_sagas: list[Saga[Any]] = field(default_factory=list)
    _views: tuple[View, ...] = ()
    _watcher: Watcher | None = None

    @property
    def id(self) -> str:
        return self._ledger.run_id

    @property
    def context(self) -> Mapping[str, Json]:
        context: dict[str, Json] = jsonable(self._ledger.context)
        return context

    @property
    def actor(self) -> str:
        return self._scope.actor

    @property
    def tools(self) -> list[ToolSpec]:
        return [spec for name, spec in self._specs.items() if self._scope.allows(name)]

    @property
    def output(self) -> dict[str, Json] | None:
        """The JSON Schema that the answer must fit, if the agent has an output type."""
        return self._turn.output

    @property
    def usage(self) -> Usage:
        """What the whole run has spent."""
        return self._ledger.usage

    @property
    def remaining(self) -> Budget:
        """What is left to spend here: the least over the run's budget and those of the enclosing scopes."""
        ledger = self._ledger
        own = ledger.granted or ledger.versions.budget or Budget(steps=None)
        limits = [(each.id or "unused", each.budget) for each in self._scope.limits]
        return remaining(ledger.meters, [(ROOT, own), *limits], ledger.worked)

    @property
    def versions(self) -> Versions:
        """The model's name, the mode, and fingerprints of the policy, instructions and tools that the run has now."""
        return self._ledger.versions

    @property
    def turn(self) -> int:
        """The number of this turn of the conversation, from 1."""
        return self._ledger.turn

    @property
    def calls(self) -> Sequence[CallRecord]:
        """The whole run's finished tool calls, oldest first."""
        return self._ledger.finished

    def made(self, call: CallRecord) -> bool:
        """Whether the call was made within the innermost `apart()`. Outside any, every call was."""
        return self._scope.apart is None or self._scope.apart.id in call.proposed.scopes

    @property
    def said(self) -> Sequence[Message]:
        """All that the user has said in this run. In a prompt, a pattern may put a model's words in the user's role."""
        return self._ledger.said

    @property
    def messages(self) -> Transcript:
        """The prompt of the run's latest finished model call, and its reply."""
        return self._ledger.messages

    async def perform(self, effect: Effect) -> Any:
        if isinstance(effect, ToolCall):  # the gate's record must share nothing with the pattern
            effect = replace(effect, args=jsonable(effect.args))
        return await self._request(effect)

    def _request(self, effect: Effect) -> Awaitable[Any]:
        return self._watcher.perform(effect, self._scope) if self._watcher else Request(effect, self._scope)

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run the branches at once. If any raise, the others still finish, and then the first error is raised."""
        if len(branches) == 1:
            return [await branches[0]]
        values: list[T] = await Fork(list(map(as_work, branches)), race=False) if branches else []
        return values

    async def race(self, *branches: Awaitable[T]) -> T:
        """The value of the first branch to give one. The others are dropped.

        A write that one of them has begun is seen through, and a saga that is open in one is undone.
        """
        if not branches:
            raise UsageError("run.race needs at least one branch.")
        value: T = await Fork(list(map(as_work, branches)), race=True)
        await Saga.undo_orphans(self._open_sagas)
        return value

    def scope(
        self,
        *,
        budget: Budget | None = None,
        tools: Iterable[str] | None = None,
        actor: str | None = None,
        model: Model | str | None = None,
        instructions: str | None = None,
        read_only: bool = False,
        until: datetime | None = None,
        quiet: bool = False,
    ) -> Run:
        """A handle with less: `budget` applies beside the enclosing ones, and `tools` can only drop tools.

        With `instructions`, it begins a conversation of its own, and its answer is not the run's.
        With `read_only`, nothing in it can write, through an inner agent or to memory either.
        With `until`, a write is denied if it has not started by then, as after a long wait for approval or a crash.
        With `quiet`, what its models write is not streamed: it is work on the way, and not for the user.
        """
        outer = replace(self._scope, quiet=True) if quiet else self._scope
        if until is not None:
            if not (isinstance(until, datetime) and until.tzinfo):
                raise UsageError(f"`until` is {until!r}. Give a time with a zone, such as one from `run.now()`.")
            outer = replace(outer, until=min(until, outer.until or until))
        kept = outer.tools if tools is None else frozenset(filter(outer.allows, self._known(tools)))
        if read_only:
            kept = frozenset(name for name in (self._specs if kept is None else kept) if self._effects[name] == "read")
            outer = replace(outer, read_only=True)
        limits = (*outer.limits, Limit(budget)) if budget else outer.limits
        return replace(
            self,
            _turn=self._turn if instructions is None else Turn.nested(instructions),
            _scope=replace(outer, limits=limits, tools=kept, actor=actor or outer.actor, model=model or outer.model),
        )

    def apart(self) -> Run:
        """A handle for one of several attempts or members. That it repeats another's reads is no sign of a loop."""
        marker = Limit()
        return self._within(marker, apart=marker)

    def _within(self, limit: Limit, **changes: Any) -> Run:
        return replace(self, _scope=replace(self._scope, limits=(*self._scope.limits, limit), **changes))

    def sampled(self, temperature: float, seed: int) -> Run:
        """A handle for one of several attempts. Its model calls are sampled, and what it offers or keeps is dropped."""

        def view(run: Run, prompt: Transcript, options: Options, ask: Ask) -> Awaitable[Reply]:
            warmth = temperature if options.temperature is None else options.temperature
            mixed = (seed + 7919 * (options.seed or 0)) % 2**31  # a pattern's own seeds still differ from each other
            return ask(prompt, replace(options, temperature=warmth, seed=mixed))

        return replace(self, _turn=replace(self._turn)).apart().viewed(view)

    def viewed(self, view: View) -> Run:
        """A handle whose model calls, and its scopes', go through `view(run, prompt, options, ask)`.

        The view gives the reply, as a rule by `ask(prompt, options)` with either edited. Its `run` has no views.
        """
        return replace(self, _views=(*self._views, view))

    def _known(self, tools: Iterable[str]) -> tuple[str, ...]:
        names = (tools,) if isinstance(tools, str) else tuple(tools)
        for name in names:
            if name not in self._specs:
                raise UsageError(f"The agent has no tool {name!r}. {suggestion(name, self._specs)}")
        return names

    def prompt(self, task: str) -> Transcript:
        """The instructions, the earlier turns, and `task` as the user's message, with the images that they sent."""
        opening = self._turn.opening
        if opening[-1].text == task:
            return opening
        attached = (part for part in opening[-1].parts if not isinstance(part, Text))
        return Transcript([*opening[:-1], Message("user", (*user(task).parts, *attached))])

    def keep(self, messages: Transcript) -> None:
        """Show the next turn these messages, which extend `prompt(task)`. Otherwise it sees the task and the answer."""
        if messages.extends(self._turn.opening):
            self._turn.kept = messages

    def interjections(self) -> list[Message]:
        """What the user has written while this turn waited, to add to the prompt. Each message is given once.

        For any that it does not take, the pattern is run again once it has returned.
        """
        turn, written = self._turn, self._ledger.interjections
        if turn.inner:
            return []
        unread, turn.read = written[turn.read :], len(written)
        return unread

    def offer(self, best: object) -> None:
        """Set the outcome's value in case the run stops before the pattern returns."""
        self._turn.best = best

    async def ask(
        self, prompt: str | Iterable[Message], *, tools: Iterable[str] | None = (), options: Options = DEFAULT_OPTIONS
    ) -> Reply:
        """One model call. `tools` names those to offer, and `None` is all in scope. Proposed calls are not run."""
        if not isinstance(prompt, Transcript):
            prompt = self.prompt(prompt) if isinstance(prompt, str) else Transcript(prompt)
        turn, scope = self._turn, self._scope
        is_inner = turn.inner or scope.quiet or scope.apart or scope.actor != ROOT_ACTOR
        return await self._ask(prompt, tools, options, not is_inner and prompt.extends(turn.opening))

    async def _ask(self, prompt: Transcript, tools: Iterable[str] | None, options: Options, answers: bool) -> Reply:
        if self._views:
            outer = replace(self, _views=self._views[:-1])

            def onward(shown: Transcript, chosen: Options) -> Awaitable[Reply]:
                return outer._ask(shown if isinstance(shown, Transcript) else Transcript(shown), tools, chosen, answers)

            return await self._views[-1](replace(self, _views=()), prompt, options, onward)
        if tools is not None or self._scope.tools is not None:
            tools = tuple(filter(self._scope.allows, self._known(self._specs if tools is None else tools)))
        reply: Reply = await self._request(ModelCall(prompt, tools, options, answers))
        return reply

    async def call(self, tool: str | Call, /, **args: object) -> ToolResult:
        """One tool call, by name or as a model proposed it. A denial or a failure is a result, not an exception."""
        call = tool if isinstance(tool, Call) else Call(tool, args)
        if (search := self._scope.search) and call.tool == search.spec.name:  # it only reads the tools' descriptions
            find = partial(search.find, among=[spec.name for spec in self.tools])
            found = await self.step(call.tool, find, " ".join(map(str, call.args.values())))
            return ToolResult(call.tool, value=found or "No tool matches. Try other words.", call_id=call.id)
        if self._scope.frames:
            await self._scope.frames.end_abandoned(self)
        result: ToolResult = await self._request(ToolCall(call.tool, jsonable(call.args), call_id=call.id))
        if result.review and (refusal := await self.review(result.review)):
            result = result.withheld(refusal)
        if self._scope.frames:
            result = await self._scope.frames.follow(self, result)
        if result.status in self._scope.fatal and (result.status == "denied" or self._is_write(result)):
            raise StepFailed(Why.ERROR, f"{result.tool} did not go through. {result.text}")
        return await self._watcher.seen(result) if self._watcher else result

    async def preview(self, calls: Iterable[Call]) -> list[Preview]:
        """What the tools and the policy would say to these calls, in order, if each succeeded. Nothing is run.

        An argument that an earlier call has yet to give is `UNKNOWN`.
        """
        return list(await self.perform(Plan(tuple(map(_planned, calls)))))

    async def note(self, topic: str, data: object) -> None:
        """Journal `data` for those who read the run, free of any budget. With `id` and `parents`, it is a node."""
        await self.perform(Note(topic, jsonable(data)))

    def _is_write(self, result: ToolResult) -> bool:
        admitted = next(call.admitted for call in reversed(self.calls) if call.tool == result.tool)
        return bool(admitted and (admitted.effect != "read" or admitted.inline))

    def saga(self, *, on_denial: bool = True) -> Saga[Run]:
        """`async with run.saga() as saga:` makes the writes in the block all or nothing.

        If a write fails, a call is denied (unless `on_denial` is off) or the block raises, the writes that happened
        are undone, last first, by the calls that their `compensate` hooks gave. Then `RolledBack` is raised, unless
        the block raised something of its own.
        """
        fatal = ("failed", "denied") if on_denial else ("failed",)
        marker = Limit()
        return Saga(self._within(marker, fatal=fatal), marker, self._scope, self._ledger, self._open_sagas)

    async def finish(self, answer: object) -> Checked:
        """Try an answer against the output type, the guards and the `finish` rules, so as to mend it if they object.

        Whatever the pattern returns is checked in any case.
        """
        if self._turn.inner:
            return self._turn.inner(jsonable(answer))
        if self._scope.frames:
            await self._scope.frames.end_abandoned(self)
        checked: Checked = await Request(Finish(jsonable(answer)), self._scope)
        if checked.review and (refusal := await self.review(checked.review)):
            return Checked(objection=refusal)
        self._turn.accepted = None if checked.objection else (checked, len(self.calls))
        return checked

    async def question(self, text: str, *, role: str = "user") -> str | None:
        """A person's answer, or `None` if they declined or it expired. The run stops until then."""
        decision = await self.perform(Question(text, role))
        return decision.text if isinstance(decision, Answer) else None

    async def review(self, questions: Iterable[Question]) -> str:
        """Put each to a person for approval. Gives the reason for the first refusal, or "" if there is none."""
        for question in questions:
            decision: Approve | Reject = await self.perform(replace(question, approval=True))
            if isinstance(decision, Reject):
                return decision.describe(question.role)
        return ""

    async def step(self, name: str, function: Callable[..., Any], /, *args: Any) -> Json:
        """Run any function, sync or async, and journal its result as JSON. The policy does not see it."""
        return await self.perform(Step(name, tuple(jsonable(args)), partial(function, *args)))

    async def now(self) -> datetime:
        return moment(await self.perform(Clock()))

    async def random(self) -> float:
        return float(await self.perform(Random()))

    async def sleep(self, seconds: float) -> None:
        """Wait, durably. Past a minute, the run stops as `sleeping`, and a resume after that time carries on."""
        await self.perform(Sleep(await self.perform(Clock()) + int(seconds * 1e6)))


def _planned(call: Call) -> Planned:
    unknown = tuple(name for name, value in call.args.items() if _has_unknown(value))
    return Planned(call.tool, jsonable({name: call.args[name] for name in call.args if name not in unknown}), unknown)


def _has_unknown(value: object) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return value is UNKNOWN or any(map(_has_unknown, items))
