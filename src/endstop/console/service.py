"""What the API and the pages share: the agents and gates that are served, and what callers ask of their runs."""

import asyncio
import dataclasses
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from endstop.console.background import Waker, repeat
from endstop.console.dispatch import Carrier, InProcess
from endstop.console.errors import BadInput, Forbidden, NotFound
from endstop.console.history import History, IndexedRuns, Version, version_of
from endstop.console.permissions import refusal, require
from endstop.console.proofs import Proofs
from endstop.console.remote_gate import RemoteGate
from endstop.console.tokens import OPERATOR, Caller, Tokens
from endstop.console.watcher import Watcher
from endstop.console.webhook import Outbox, Webhook
from endstop.core import events as ev
from endstop.core.budget import Budget, with_limits
from endstop.core.codec import Json
from endstop.core.decisions import Approve, Decision
from endstop.core.errors import JournalError, PolicyError, RunBusy, UsageError, suggestion
from endstop.core.outcome import ANSWERED
from endstop.journal import Journal, Store, open_store
from endstop.journal.chain import BrokenChain, unseal
from endstop.journal.index import ERASED, Summary, storable
from endstop.journal.store import SHARED_PREFIX
from endstop.policy import Policy, load_policy
from endstop.runtime.agent import Agent
from endstop.runtime.engine.locks import acquire
from endstop.runtime.engine.log import GATED, QUEUED, RUNNING, check_run_id
from endstop.runtime.inputs import budget_in_force
from endstop.runtime.operator import changes
from endstop.runtime.operator.halts import Halt, warning_for
from endstop.runtime.operator.search import Match
from endstop.runtime.run_info import RunInfo
from endstop.runtime.setup import PolicySource

BUDGET = "budget"  # the action of an operator's change that names who gave a run a new one

_LETTING_GO_SECONDS = 5.0
_INDEX_IS_EXACT = (*ANSWERED, GATED, ERASED)


@dataclasses.dataclass(frozen=True)
class CheckedHalt(Halt):
    """A halt, checked for typos. `warning` says why it may stop nothing, such as that no policy has its names."""

    warning: str = ""


def one_store(agents: Iterable[Agent[Any]], journal: Journal | None) -> Store:
    stores = {store.location: store for store in (open_store(agent.journal) for agent in agents)}
    if journal is None and len(stores) > 1:
        raise UsageError(f"The agents keep different journals: {', '.join(stores)}. Choose one with --journal.")
    return next(iter(stores.values())) if journal is None and stores else open_store(journal)


class Service:
    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        gates: Iterable[PolicySource],
        journal: Journal | None,
        *,
        url: str,
        webhook: Webhook | None,
        carrier: Carrier | None,
        report_seconds: float,
        facts: Mapping[str, Callable[..., Any]] | None,
    ) -> None:
        agents, policies = list(agents), [each if isinstance(each, Policy) else load_policy(each) for each in gates]
        names = [each.name for each in agents] + [each.name for each in policies]
        for name in (name for name in names if names.count(name) > 1):
            raise UsageError(
                f"Two agents or gates are named {name!r}. A run is matched to its own by name: rename one."
            )
        self.store = store = one_store(agents, journal)
        self.agents = {
            each.name: each if each.journal is store else dataclasses.replace(each, journal=store) for each in agents
        }
        self.runs, self.tokens, self.proofs = IndexedRuns(store), Tokens(store), Proofs()
        self.gates = {policy.name: RemoteGate(policy, self.runs, report_seconds, facts) for policy in policies}
        self.policies = {each.name: each.policy for each in agents if isinstance(each.policy, Policy)}
        self.policies |= {policy.name: policy for policy in policies}
        self.watcher = Watcher(self.runs, self.policies.get)
        self.outbox = Outbox(webhook, store, self.watcher, url) if webhook else None
        self.local = InProcess(self.agents)
        self.carrier: Carrier = carrier or self.local
        self.waker = Waker(
            store,
            self.watcher,
            self.carrier,
            agents=self.agents,
            gates=self.gates,
            policies=self.policies,
            problems=self.local.problems,
        )
        self._fresh = lru_cache(maxsize=2000)(self._read_info)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        await self.waker.sweep()
        jobs = [self.waker.sweep, self.waker.wake_due, *([self.outbox.deliver] if self.outbox else [])]
        tasks = [asyncio.create_task(repeat(job)) for job in jobs]
        try:
            yield
        finally:
            for task in (tasks := [*tasks, *self.waker.catching_up.values()]):
                task.cancel()
            gates = [gate.close() for gate in self.gates.values()]
            await asyncio.gather(*tasks, *gates, self.local.close(), self.proofs.close(), return_exceptions=True)

    def summary(self, run_id: str, *, whole: bool = False) -> Summary:
        """A run's line in the index, or `NotFound`.

        With `whole`, a run whose contents were erased is not found either.
        """
        found = None
        with suppress(UsageError):
            found = self.store.summary(check_run_id(run_id))
        if found is None:
            raise NotFound(f"There is no run {run_id[:200]!r} in this journal.")
        if whole and found.status == ERASED:
            raise NotFound(f"The contents of run {run_id!r} were erased.")
        return found

    def check_served(self, agent: str) -> None:
        if agent not in self.agents:
            raise NotFound(f"This server has no agent {agent[:200]!r}. {suggestion(agent[:200], self.agents)}")

    def checked(self, halts: Iterable[Halt]) -> list[CheckedHalt]:
        served = self.policies.values()
        return [CheckedHalt(**vars(it), warning=warning_for(self.store, it.policy, it.tool, served)) for it in halts]

    def is_active(self, run_id: str) -> bool:
        """Whether the run is at work, or is about to be."""
        seen = self.watcher.look(run_id)
        if seen.version.live or seen.version.status == QUEUED:
            return True
        is_ours = seen.agent in self.agents and run_id not in self.local.problems
        return is_ours and self.watcher.is_due(seen)

    def current(self, listed: Iterable[RunInfo]) -> list[RunInfo]:
        """Runs as their own pages show them. The index has one that is not over only as of its last start or stop."""
        return [
            run if run.status in _INDEX_IS_EXACT else self._fresh(run, version_of(self.store, run.run_id))
            for run in listed
        ]

    def standing(self, matches: Iterable[Match]) -> list[Match]:
        """Calls as their own pages show them. The index learns of an approval only once the call has started."""

        def current(match: Match) -> Match:
            if match.call_id and match.decision in ("", "ask"):
                with suppress(UsageError, JournalError), self.runs.history(match.run_id) as history:
                    return dataclasses.replace(match, decision=history.standing(match.call_id) or match.decision)
            return match

        return [*map(current, matches)]

    def _read_info(self, run: RunInfo, version: Version) -> RunInfo:
        with suppress(UsageError, BrokenChain):  # it has just been removed, or its own page says what is wrong
            detail = self.runs.get(run.run_id)
            return RunInfo(**{name: getattr(detail, name) for name in vars(run)})
        return run

    async def start(
        self, agent: str, task: str, run_id: str, context: dict[str, Json], settings: dict[str, Any]
    ) -> None:
        """Start a run of a served agent.

        `settings` are keywords of `Agent.run`, with a `budget` that holds only the limits to change.
        """
        declared = policy.context.values() if (policy := self.policies.get(agent)) else ()
        if lacking := [f"{it.name!r} ({it.type})" for it in declared if it.start is None and it.name not in context]:
            raise BadInput(f"Give {' and '.join(lacking)} in the context, which the policy of {agent} needs.")
        try:
            if "budget" in settings:
                settings = settings | {"budget": with_limits(self.agents[agent]._setup.budget, settings["budget"])}
            start = _checked_method(self.carrier.start, settings)
            await start(agent, task, run_id=check_run_id(run_id), context=context, **settings)
        except (UsageError, PolicyError) as error:
            # A caller who retries takes a conflict to mean that the run has started, so nothing else may be one.
            if await asyncio.to_thread(self.store.first, storable(run_id)):
                raise
            raise BadInput(str(error)) from None

    async def decide(
        self, caller: Caller, run_id: str, pending_id: str, decision: Decision, shown: str | None = None
    ) -> None:
        """Post a caller's decision.

        `decision` bears the caller's name. `shown` is the `Item.shown` of what they were looking at.
        """

        def post() -> None:
            item = next((each for each in self.watcher.look(run_id).items if each.pending.id == pending_id), None)
            if item is None:
                raise UsageError(f"Nothing waits under the id {pending_id[:50]!r}. Someone may have just decided it.")
            if why := refusal(caller, item, approving=isinstance(decision, Approve)):
                raise Forbidden(why)
            if shown not in (None, item.shown):
                raise UsageError("This has changed since it was shown to you, so nothing was decided. Read it again.")
            if item.editor and isinstance(decision, Approve):
                raise UsageError(f"The {item.editor} has changed the arguments. You will be asked about the new ones.")
            self.runs.decide(run_id, pending_id, decision)

        await asyncio.to_thread(self.summary, run_id, whole=True)
        # Or one person could approve in two roles with two requests at once.
        async with self._request_lock("decision", run_id):
            await asyncio.to_thread(post)
        await self.waker.wake_if_due(run_id)

    async def cancel(self, caller: Caller, run_id: str) -> None:
        require(caller, OPERATOR, "cancel a run")
        await asyncio.to_thread(self.summary, run_id, whole=True)
        await asyncio.to_thread(self.runs.cancel, run_id, by=caller.name)
        await self.waker.wake_if_due(run_id)

    async def send(self, caller: Caller, run_id: str, text: str, turn: int | None, settings: dict[str, Any]) -> None:
        """Send a run its next message. `settings` are as for `start`."""
        require(caller, OPERATOR, "send a message")
        send = partial(_checked_method(self.carrier.send, settings), (await self._served(run_id)).agent, run_id, text)
        # Or a retry could pass the check before the first request is in the journal.
        async with self._request_lock("message", run_id):
            if turn is not None and turn != (turns := (await asyncio.to_thread(self.runs.get, run_id)).turns) + 1:
                problem = f"has turn {turn} already" if 0 < turn <= turns else f"cannot take turn {turn}"
                raise UsageError(f"Run {run_id!r} {problem}, so this message was not added. Its next is {turns + 1}.")
            if "budget" in settings:
                await self._grant(caller, run_id, settings["budget"], partial(send, **settings))
            else:
                await self._retry_while_busy(run_id, partial(send, **settings))

    async def resume(self, caller: Caller, run_id: str, limits: Mapping[str, Any]) -> None:
        require(caller, OPERATOR, "resume a run")
        summary = await self._served(run_id)
        self.local.problems.pop(run_id, None)
        if limits:
            await self._grant(caller, run_id, limits, partial(self.carrier.wake, summary.agent, run_id))
        elif summary.status != RUNNING or not await asyncio.to_thread(self.store.is_locked, run_id):
            await self.carrier.wake(summary.agent, run_id)

    async def _grant(
        self, caller: Caller, run_id: str, limits: Mapping[str, Any], act: Callable[..., Awaitable[object]]
    ) -> None:
        """Call `act` with a changed `budget`, and journal who changed it."""

        def read() -> tuple[Budget, int]:
            with self.runs.history(run_id) as history:
                return self.budget_of(history), history.ledger.seq

        budget, last = await asyncio.to_thread(read)
        await self._retry_while_busy(run_id, partial(act, budget=with_limits(budget, limits)))

        def record() -> None:
            for seq, _, event in map(unseal, list(self.store.read(run_id, last))):
                if isinstance(event, ev.Resumed) and event.budget:
                    detail = {"run": run_id, "event": seq, **limits}
                    changes.commit(self.store, changes.changed(BUDGET, caller.name, "", needs_reason=False, **detail))
                    return

        await asyncio.to_thread(record)

    def budget_granters(self, run_id: str) -> dict[int, str]:
        """Who gave a run each new budget through a console, by the number of the event."""
        grants = (it for it in self.runs.changes() if it.action == BUDGET and it.detail["run"] == run_id)
        return {each.detail["event"]: each.by for each in grants}

    def budget_of(self, history: History) -> Budget:
        """What a resume would go by. A grant lapses when the agent's own budget is changed."""
        return budget_in_force(self.agents[history.ledger.agent]._setup, history.ledger)

    @asynccontextmanager
    async def _request_lock(self, what: str, run_id: str) -> AsyncIterator[None]:
        """Hold a lock on one kind of request for a run, across all the servers of this journal."""
        if (release := await acquire(self.store, f"{SHARED_PREFIX}console {what} {run_id}", seconds=10)) is None:
            raise RunBusy(f"Another {what} for run {run_id!r} is being taken. Try again.")
        try:
            yield
        finally:
            release()

    async def _retry_while_busy(self, run_id: str, act: Callable[[], Awaitable[object]]) -> None:
        """Call `act`, and try again briefly while the run is busy.

        A run is seen to have stopped a moment before its owner lets go of it.
        """
        deadline = time.monotonic() + _LETTING_GO_SECONDS
        while True:
            try:
                await act()
                return
            except RunBusy:
                if time.monotonic() > deadline or (await self._served(run_id)).status == RUNNING:
                    raise
            await asyncio.sleep(0.05)

    async def _served(self, run_id: str) -> Summary:
        summary = await asyncio.to_thread(self.summary, run_id, whole=True)
        if summary.agent not in self.agents:
            raise UsageError(f"This server has no agent {summary.agent!r}, so it cannot carry run {run_id!r} on.")
        return summary


def _checked_method(
    method: Callable[..., Awaitable[object]], settings: Mapping[str, Any]
) -> Callable[..., Awaitable[object]]:
    """A carrier's method, if it takes these settings. The protocol does not ask it to."""
    try:
        inspect.signature(method).bind_partial(**settings)
    except TypeError:
        raise UsageError(f"What works on this server's runs takes no {', '.join(settings)}. Leave that out.") from None
    return method
