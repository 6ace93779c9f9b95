"""The gate, the journal and approvals, for a loop that is not Endstop's."""

import asyncio
import os
import secrets as random_tokens
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from endstop.core import events as ev
from endstop.core.budget import Budget
from endstop.core.codec import digest, dumps, jsonable, restore
from endstop.core.decisions import Decision, Reject
from endstop.core.effects import Checked, Effect, Finish, Question, ToolCall
from endstop.core.errors import EndstopError, RunBusy, UsageError
from endstop.core.outcome import Pending, Why
from endstop.core.results import Mode, ToolResult
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.journal import Journal, open_store
from endstop.journal.store import Release
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope
from endstop.policy.machine import explain
from endstop.runtime.effects import perform
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.locks import Parked, acquire, see_through
from endstop.runtime.engine.log import Log
from endstop.runtime.engine.session import Session
from endstop.runtime.engine.writes import recover
from endstop.runtime.runs import Runs
from endstop.runtime.setup import PolicySource, Setup, StandingObserver, as_policy, resumed_versions
from endstop.runtime.threads import blocking
from endstop.tools.tool import as_tool

BUSY_SECONDS = 300.0
_REMEMBERED_RUNS = 256


def _in_this_process(token: str) -> str:
    """A gate that was made before a fork is another gate in each child."""
    return f"{token}-{os.getpid()}"


class Waiting(EndstopError):
    """The call cannot go on for now. Once `pending` is decided, make it again with the same key."""

    def __init__(self, why: Why, detail: str, pending: tuple[Pending, ...]) -> None:
        super().__init__(f"{why}: {detail}")
        self.why, self.detail, self.pending = why, detail, pending

    def __reduce__(self) -> tuple[object, ...]:
        return Waiting, (self.why, self.detail, self.pending)


class RepeatAfterRestart(Guard):
    """A loop that crashed may have lost a result that the gate kept, and ask again under a new key."""

    def __init__(self, owner: Callable[[], str]) -> None:
        self._owner = owner

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        earlier = run._ledger.last_write(call.tool, call.args)
        if earlier and (earlier.owner != self._owner() or earlier.doubted):
            return Verdict("ask", "An identical call happened before an interruption. Approve only to do it again.")
        return None


@dataclass(eq=False)
class _Lease:
    """One event loop's hold on a run, shared by its calls in flight."""

    users: int = 0
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    keys: dict[str, asyncio.Lock] = field(default_factory=dict)
    session: Session | None = None
    release: Release | None = None


def _asked(call: CallRecord) -> tuple[str, dict[str, Any], str]:
    return call.tool, call.proposed.args, call.actor


def _continued(ledger: Ledger, lease: _Lease, asked: tuple[str, dict[str, Any], str]) -> str:
    """The id of an identical call that is unfinished or under review, and that nobody is making now; or a new one."""
    # One that a person has decided comes first, or an undecided twin would hide it.
    for open_id in sorted(
        ledger.open, key=lambda id: not all(ask.decision for ask in ledger.asks.get(id, {}).values())
    ):
        id = open_id.partition(":")[2] if open_id.startswith("r") else open_id
        is_busy = id in lease.keys and lease.keys[id].locked()
        if id in ledger.calls and _asked(ledger.calls[id]) == asked and not is_busy:
            return id
    return f"n:{random_tokens.token_hex(6)}"


class Gate:
    """Each call names its run, and has a key that is unique in that run, such as the model's id for the call.

    The same key gives the recorded result, and never runs the tool again. Any task, thread or process may call.
    """

    def __init__(
        self,
        policy: PolicySource | None,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        journal: Journal | None = None,
        guards: Iterable[Guard] = (),
        deps: Any = None,
        secrets: Mapping[str, str] | None = None,
        approval_seconds: float | None = None,
        distinct_approvers: bool = False,
        observer: StandingObserver | None = None,
        mode: Mode = "enforce",
        name: str = "gate",
    ) -> None:
        self._owner = partial(_in_this_process, random_tokens.token_hex(6))
        self._setup = Setup(
            name=name,
            store=open_store(journal),
            policy=as_policy(policy),
            guards=(*guards, RepeatAfterRestart(self._owner)),
            budget=Budget(steps=None),
            deps=deps,
            secrets=dict(secrets or {}),
            approval_seconds=approval_seconds,
            distinct_approvers=distinct_approvers,
            observer=observer,
            mode=mode,
        )
        self._setup.add_tools(tools)
        for each in filter(lambda each: each.inline, self._setup.tools.values()):
            self.register(each)
        self._mutex = threading.Lock()
        self._resting: OrderedDict[str, tuple[Log, dict[str, ev.Completed]]] = OrderedDict()
        self._leases: dict[tuple[str, asyncio.AbstractEventLoop], _Lease] = {}
        self._completed: dict[Session, dict[str, ev.Completed]] = {}

    @property
    def runs(self) -> Runs:
        return Runs(self._setup.store)

    def register(self, tool: Callable[..., Any]) -> None:
        """Add a tool that was not known at the start, in place of any of the same name."""
        if (made := as_tool(tool)).inline:
            raise UsageError(f"{made.name} takes a Run, which only an Agent has. Give the Gate plain tools.")
        self._setup.put_tool(made)

    async def call(
        self,
        run_id: str,
        key: str | None,
        tool: str,
        args: Mapping[str, Any],
        *,
        context: Mapping[str, Any] | None = None,
        actor: str = ev.ROOT_ACTOR,
    ) -> ToolResult:
        """Check the call, run it if it may, and give its result. Raises `Waiting` if a person is needed first.

        A run's `context` is fixed by its first call. A caller that has no keys gives `None`: the call then continues
        an identical one that is still waiting, if there is one, and is otherwise new.
        """
        result = await self._call(run_id, key, tool, args, context, actor, check_only=False)
        assert result
        return result

    async def check(
        self,
        run_id: str,
        key: str,
        tool: str,
        args: Mapping[str, Any],
        *,
        context: Mapping[str, Any] | None = None,
        actor: str = ev.ROOT_ACTOR,
    ) -> ToolResult | None:
        """`call`, up to the point where the tool would start, for a loop that can only pause before that.

        `None` means that the call could run now, and is no promise: `call` checks everything again.
        """
        return await self._call(run_id, key, tool, args, context, actor, check_only=True)

    async def _call(
        self,
        run_id: str,
        key: str | None,
        tool: str,
        args: Mapping[str, Any],
        context: Mapping[str, Any] | None,
        actor: str,
        *,
        check_only: bool,
    ) -> ToolResult | None:
        if not isinstance(key, str | None) or key == "" or not isinstance(args, Mapping):
            raise UsageError("A call needs a key, which is text, and its arguments as a mapping.")
        said: dict[str, Any] = {"text": "", "calls": [{"tool": tool, "args": jsonable(args)}]}
        async with self._holding(run_id, context) as (session, lease), AsyncExitStack() as stack:
            # The call is all that a gate sees of a reply, and what is redacted here never reaches the journal.
            screened = await judge(session, "reply", "", Scope(actor=actor), said)
            if refusal := screened.refusal:
                return ToolResult(tool, "denied", reason=explain([refusal]), rules=(refusal.rule,))
            effect = ToolCall(tool, screened.subject["calls"][0]["args"])
            asked = tool, self._setup.scrub(effect.args), actor
            if not key:
                session.read_inbox()
            id = f"k:{key}" if key else _continued(session.ledger, lease, asked)
            await stack.enter_async_context(lease.keys.setdefault(id, asyncio.Lock()))
            if (call := session.ledger.calls.get(id)) and _asked(call) != asked:
                raise UsageError(
                    f"The key {key!r} was used for {call.tool}({dumps(call.proposed.args)}). Give each call its own."
                )
            await self._perform(session, id, effect, actor, check_only)
            if (result := session.ledger.calls[id].result) is None:
                return None
            if rejection := await self._review(session, id, result.review, actor):
                return result.withheld(rejection)
            return replace(result, value=jsonable(result.value), review=())

    async def finish(self, run_id: str, answer: object = None, *, context: Mapping[str, Any] | None = None) -> Checked:
        """Put a final answer to the guards and the `finish` rules. It stands unless there is an `objection`."""
        effect = Finish(jsonable(answer))
        async with self._holding(run_id, context) as (session, _):
            await self._perform(
                session, id := f"f:{session.ledger.seq}-{random_tokens.token_hex(3)}", effect, ev.ROOT_ACTOR
            )
            checked = restore(Checked, self._completed[session].pop(id).value)
            if refusal := await self._review(session, f"f:{digest(effect.answer)}", checked.review, ev.ROOT_ACTOR):
                return Checked(objection=refusal)
            return replace(checked, review=())

    call_sync = blocking(call)
    check_sync = blocking(check)
    finish_sync = blocking(finish)

    async def _review(self, session: Session, about: str, questions: tuple[Question, ...], actor: str) -> str:
        for at, question in enumerate(questions):
            await self._perform(session, id := f"r{at}:{about}", question, actor)
            decision: Decision = restore(Decision, self._completed[session][id].value)  # type: ignore[arg-type]
            if isinstance(decision, Reject):
                return decision.describe(question.role)
        return ""

    async def _perform(self, session: Session, id: str, effect: Effect, actor: str, check_only: bool = False) -> None:
        ledger = session.ledger

        def is_done() -> bool:
            return id in self._completed[session] or (id in ledger.calls and ledger.calls[id].result is not None)

        async def work() -> None:
            session.read_inbox()
            if ledger.write and not session.writing:
                await see_through(recover(session))
            if not is_done():
                await perform(session, Request(effect, Scope(actor=actor), id, check_only=check_only))

        if is_done():
            return
        try:
            await see_through(work(), lambda: session.writing == id)
        except asyncio.CancelledError:
            if id in ledger.calls and ledger.calls[id].wrote:
                ledger.calls[id].doubted = True
            raise
        except Parked as parked:
            await session.log.commit()
            mine = {ask.event.pending for ask in ledger.asks.get(id, {}).values()}
            pending = [each for each in ledger.pending(live=True) if each.kind == "doubt" or each.id in mine]
            raise Waiting(parked.why, parked.detail, (*pending, *parked.elsewhere)) from None
        await session.log.commit()

    @asynccontextmanager
    async def _holding(self, run_id: str, context: Mapping[str, Any] | None) -> AsyncIterator[tuple[Session, _Lease]]:
        place = run_id, asyncio.get_running_loop()
        lease = self._leases.setdefault(place, _Lease())
        lease.users += 1
        try:
            async with lease.opening:
                session = lease.session or await self._open(lease, run_id, context)
            if context is not None and self._setup.scrub(jsonable(context)) != session.ledger.context:
                raise UsageError(f"Run {run_id!r} began with another context, which cannot change. Use a new run.")
            yield session, lease
        finally:
            lease.users -= 1
            if not lease.users:
                del self._leases[place]
                self._close(lease)

    async def _open(self, lease: _Lease, run_id: str, context: Mapping[str, Any] | None) -> Session:
        setup = self._setup
        fresh = Log(setup.store, run_id, setup.policy)
        lease.release = lease.release or await acquire(setup.store, run_id, seconds=BUSY_SECONDS)
        if lease.release is None:
            raise RunBusy(
                f"Run {run_id!r} has been busy elsewhere for {BUSY_SECONDS:g} seconds. Try the call again later."
            )
        with self._mutex:
            log, completed = self._resting.pop(run_id, (fresh, {}))
        log.locks[:] = [lease.release]
        session = Session(setup, log, perform)

        def listen(entry: ev.Entry) -> None:
            if is_loaded:
                session.notify(entry.event)
            if type(entry.event) is ev.Completed:
                completed[entry.event.id] = entry.event
            session.route(entry)

        log.listener, is_loaded = listen, False
        log.load()
        is_loaded = True
        ledger, versions = log.ledger, ev.Versions(policy=setup.policy.digest if setup.policy else "", mode=setup.mode)
        if not ledger.seq:
            log.append(
                ev.Opened(
                    setup.name, random_tokens.token_hex(12), versions, setup.checked_context(context), self._owner()
                )
            )
        elif not ledger.owner:
            raise UsageError(
                f"Run {run_id!r} belongs to the agent {ledger.agent!r}. Give the Gate a run id of its own."
            )
        elif ledger.owner != self._owner():
            versions = resumed_versions(run_id, ledger.versions, versions)
            log.append(ev.Resumed(versions if versions != ledger.versions else None, owner=self._owner()))
        lease.session, self._completed[session] = session, completed
        return session

    def _close(self, lease: _Lease) -> None:
        try:
            if session := lease.session:
                session.log.flush()
                completed = self._completed.pop(session)
                with self._mutex:
                    if not session.log.failure:  # otherwise its folds are ahead of the store
                        self._resting[session.ledger.run_id] = session.log, completed
                    if len(self._resting) > _REMEMBERED_RUNS:
                        self._resting.popitem(last=False)
        finally:
            if lease.release:
                lease.release()
