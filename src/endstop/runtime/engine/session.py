"""A run while this process owns it: its log, its locks and its reservations, which all handlers share."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from endstop.core import events as ev
from endstop.core.codec import digest, dumps, loads, restore
from endstop.core.decisions import Approve, Decision, Reject
from endstop.core.effects import Checked
from endstop.core.messages import user
from endstop.core.results import Mode
from endstop.core.transcript import Transcript
from endstop.gate.budgets import ROOT, Accounts, Limits
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import ASIDE
from endstop.kernel.run import Run, Turn
from endstop.kernel.scheduler import Request
from endstop.kernel.scope import Scope
from endstop.policy.machine import Breach, explain
from endstop.runtime.engine.locks import Deadline, Parked, Turns
from endstop.runtime.engine.log import Log
from endstop.runtime.engine.shared import Shared
from endstop.runtime.frames import OpenFrames
from endstop.runtime.setup import Setup
from endstop.tools.tool import ToolContext

if TYPE_CHECKING:
    from endstop.runtime.engine.pump import Pump

Observer = Callable[[ev.Event | ev.TextDelta], object]
Handler = Callable[["Session", Request], Coroutine[Any, Any, None]]

DELIVERED = (ev.Replied, ev.Returned, ev.Admitted, ev.Completed, ev.Refused, ev.Noted)
_NO_LOCK = nullcontext()
_NO_TURN = Transcript([user("")])


class Session:
    def __init__(self, setup: Setup, log: Log, perform: Handler, observer: Observer | None = None) -> None:
        self.setup, self.log, self.ledger, self.perform = setup, log, log.ledger, perform
        standing = partial(setup.observer, log.ledger.run_id) if setup.observer and not log.strict else None
        self._observers = [each for each in (standing, observer) if each]
        self.is_watched = bool(self._observers)
        self.append = log.append
        self.accounts = Accounts(log.ledger.meters)
        self.turns = Turns()
        self.frames = OpenFrames(setup.policy, log.ledger) if setup.policy and setup.policy.frames else None
        self.pumps: dict[str, Pump] = {}  # by the first part of their effects' ids
        self.writing = ""  # the effect that must not be cancelled
        self.told_to_stop: set[str] = set()
        self.reconciled: set[str] = set()
        self.settled = asyncio.Event()  # pulsed whenever a reservation ends
        self.on_notes: Callable[[], None] = lambda: None
        self._side_branches = 0
        self._deadlines: set[Deadline] = set()
        self._guard_run: tuple[Scope, Run] | None = None
        self._shadowed: set[tuple[str, tuple[Breach, ...]]] = set()

    @property
    def mode(self) -> Mode:
        return self.ledger.versions.mode

    def shadow(self, id: str, found: tuple[Breach, ...], decision: Literal["deny", "ask"], at: int = 0) -> None:
        """Record, once, what the policy would have done."""
        if found and (id, found) not in self._shadowed:
            self._shadowed.add((id, found))
            self.append(ev.Shadowed(id, decision, tuple(each.rule for each in found), explain(found)), at=at)

    def route(self, entry: ev.Entry) -> None:
        """Hand an event to the branch that waits for it."""
        event = entry.event
        if isinstance(event, DELIVERED) and (pump := self.pumps.get(event.id.partition(".")[0])):
            pump.observe(event)

    def is_awaited(self, id: str) -> bool:
        return any(id in pump.scheduler.waiting for pump in self.pumps.values())

    def notify(self, event: ev.Event | ev.TextDelta) -> None:
        for observer in self._observers:
            try:
                observer(event)
            except Exception:
                logging.getLogger("endstop").exception("An observer of events raised; the run goes on.")

    def side_path(self) -> str:
        """A path for work that is journalled but not replayed."""
        self._side_branches += 1
        return f"{ASIDE}{self.ledger.seq}-{self._side_branches}"

    def inner_run(self, scope: Scope) -> Run:
        return Run(self.ledger, self.setup.specs, self.setup.effects, Turn(_NO_TURN, inner=Checked), scope)

    def guard_run(self, scope: Scope) -> Run:
        if self._guard_run is None or self._guard_run[0] is not scope:
            self._guard_run = scope, self.inner_run(replace(scope, tools=frozenset(), fatal=()))
        return self._guard_run[1]

    def given(self, call: CallRecord, scope: Scope) -> Callable[[type], object]:
        """What a tool's parameters of the types `ToolContext` and `Run` receive."""
        setup, ledger = self.setup, self.ledger
        return lambda kind: (
            self.inner_run(scope)
            if kind is Run
            else ToolContext(
                ledger.run_id,
                self.key(call),
                call.actor,
                dict(ledger.context),
                setup.deps,
                setup.secrets,
                ledger.finished,
                self._approved(call),
                self._run_key,
            )
        )

    def _approved(self, call: CallRecord) -> frozenset[str]:
        asks = self.ledger.asks.get(call.id, {})
        return frozenset(role for role, ask in asks.items() if isinstance(ask.decision, Approve))

    @cached_property
    def _run_key(self) -> str:
        return digest([self.ledger.nonce])

    def key(self, call: CallRecord) -> str:
        return digest([self.ledger.nonce, call.id, call.args])

    @cached_property
    def shared(self) -> Shared | None:
        machine = self.log.machine
        key = machine.shared_key() if machine else None
        return Shared(self.log, machine, key) if machine and key is not None else None

    def shared_turn(self, write: bool) -> AbstractAsyncContextManager[None]:
        return self.shared.turn(write) if self.shared else _NO_LOCK

    def shared_update(self) -> AbstractAsyncContextManager[None]:
        return self.shared.update() if self.shared else _NO_LOCK

    def check_time(self) -> int:
        """The time for a check of the policy, whose shared state is brought up to date first."""
        if self.shared:
            self.shared.sync()
        return self.log.now()

    def read_inbox(self) -> bool:
        """Journal the decisions and cancellations that have come. Whether there were any."""
        before = self.ledger.seq
        for note in self.log.notes():
            if self.ledger.accepts(note, live=bool(self.writing)):
                self.take_note(note)
        if news := self.ledger.seq != before:
            self.on_notes()
        return news

    def take_note(self, note: ev.Event) -> None:
        if self.setup.secrets:
            note = restore(type(note), self.setup.scrub(loads(dumps(note))))
        self.append(note)

    def check_going(self, scope: Scope, *, for_call: bool = False) -> None:
        if for_call and (write := self.ledger.write):
            raise Parked(write.why, write.reason)
        if (stop := self.ledger.stop) and not scope.undoing:
            raise Parked(stop.why, stop.detail)

    def consult(self, id: str, role: str, text: str, *, question: bool = False, now: int = 0) -> Decision | None:
        """What `role` has decided about an effect, if anything. They are asked once."""
        now, lasts = now or self.log.now(), self.setup.approval_seconds
        if (ask := self.ledger.asks.get(id, {}).get(role)) is None:
            expires = now + int(lasts * 1e6) if lasts and not question else None
            pending = f"{'q' if question else 'a'}{self.ledger.seq + 1}"
            self.append(ev.Awaiting(id, pending, role, text, question, expires, self.setup.distinct_approvers))
            return None
        if ask.event.expires and now > ask.event.expires and isinstance(ask.decision, Approve | None):
            self.append(ev.Decided(ask.event.pending, Reject(by="")))
        return ask.decision

    def limits(self, scope: Scope) -> Limits:
        limits = [(ROOT, self.ledger.granted or self.setup.budget)]
        for each in scope.limits:
            limits.append((each.id, each.budget))
        # Time that has run out must not keep a saga from being undone.
        return [(id, replace(budget, seconds=None)) for id, budget in limits] if scope.undoing else limits

    def _worked(self) -> float:
        return self.ledger.worked + (self.log.now() - self.ledger.at) / 1e6

    def check_seconds(self, limits: Limits) -> None:
        self.accounts.seconds_left(limits, self._worked())

    async def in_time(self, limits: Limits, work: Callable[[], Awaitable[Any]]) -> Any:
        """Do work that is safe to drop, for as long as the budgets of seconds allow."""
        worked = self._worked()
        if (left := self.accounts.seconds_left(limits, worked)) is None:
            return await work()
        self._deadlines.add(deadline := Deadline(left))
        try:
            return await work()
        except asyncio.CancelledError:
            if deadline.disarm():
                self.accounts.seconds_left(limits, worked + left + 1e-6)
                raise TimeoutError from None
            raise
        finally:
            self._deadlines.remove(deadline)
            if deadline.timer:
                deadline.disarm()

    def arm_deadlines(self) -> None:
        """Called every second or so. A timer costs as much as a tenth of a step, so far ones wait for this."""
        for deadline in self._deadlines:
            deadline.arm()
