"""One seeded sequence of steps against the real runtime: several owners, one journal, and people who decide."""

import asyncio
import itertools
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from endstop import Approve, JournalError, Reject, Resolve, RunBusy, Runs, UsageError, events
from tests.faults.simulation.bank import SECRET, Bank, Crash, Order, open_calls
from tests.faults.simulation.interfaces import THRESHOLDS, TIMEOUT, Owner

STEPS = {
    "order": 9,
    "ask_again": 9,
    "ask_together": 2,
    "decide": 8,
    "cancel": 1,
    "wait_an_hour": 1,
    "evict": 2,
    "restart": 1,
    "doom": 2,
    "end_threads": 1,
    "read": 1,
}
AMOUNTS = (40, 100, 150, 180, 250, 300, 700)
# The bank can judge these only while one call is at work: a clock that moves would reach into the other.
NEEDS_QUIET = ("late", "hangs", "left")

_COUNTER = """
import sqlite3, sys
for path in sys.stdin:
    db = sqlite3.connect(path.strip())
    print(db.execute("select count(*) from events").fetchone()[0], flush=True)
    db.close()
"""


class Outsider:
    """Another process, which opens the journal, counts its events and closes it, as any command would."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", _COUNTER], text=True, **pipes)

    def count(self, path):
        print(path, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())


class Clock:
    """The wall clock and that of time-outs, which the simulation moves on."""

    def __init__(self):
        self.wall = self.steady = 0
        nanoseconds, monotonic = time.time_ns, time.monotonic
        self.patch = patch.multiple(
            time,
            time_ns=lambda: nanoseconds() + self.wall * 10**9,
            time=lambda: nanoseconds() / 1e9 + self.wall,
            monotonic=lambda: monotonic() + self.steady,
        )

    def skip_timeouts(self):
        self.steady += 2 * TIMEOUT


class World:
    def __init__(self, seed, kinds, caps, path, clock, outsider):
        self.rng = rng = random.Random(seed)
        self.path, self.clock, self.outsider = path, clock, outsider
        self.cap, self.reconciles = rng.choice(caps), rng.random() < 0.3
        self.meddler = rng.choices([None, "guard", "observer"], [20, 1, 1])[0]
        self.kinds = list(dict.fromkeys(rng.choices(list(kinds), list(kinds.values()), k=rng.choice([1, 1, 2]))))
        self.runs = Runs(path)
        self.bank, self.history, self.tally = Bank(self.runs, self._befall), [], Counter()
        self.doors = {f"r{n}": (rng.choice(self.kinds), rng.choice(["ada", "ada", "bob"])) for n in range(3)}
        self.numbers, self.starting, self.threads = itertools.count(), asyncio.Lock(), []
        self.is_stalled = False  # the call at hand waits for a time-out
        self.owners, self.callers, self.is_alone, self.error = [], {}, True, None

    async def play(self, steps):
        """Take `steps` random steps, and then let people settle everything. Gives the faults that were found."""
        self.owners = [Owner(self, 0), Owner(self, 0)]
        try:
            for name in self.rng.choices(list(STEPS), list(STEPS.values()), k=steps):
                await getattr(self, name)()
                if self.bank.faults:
                    return self.bank.faults
            await self._settle()
        except Exception as error:
            self.bank.faults.append(f"a run cannot go on: {error!r:.300}")
            self.error = error
        finally:
            await self.end_threads()
            for owner in self.owners:
                await owner.close()
        return self.bank.faults

    def _note(self, step, *details):
        self.tally[step] += 1
        self.history.append(" ".join(map(str, (step, *details))))

    def _new_order(self, run, amount, memo, fates=()):
        kind, customer = self.doors[run]
        order = Order(
            f"o{next(self.numbers)}", run, customer, self.rng.choice(kind.tools), amount, memo, fates=[*fates]
        )
        self.bank.orders[order.id] = order
        return order

    def _random_order(self):
        rng, run = self.rng, self.rng.choice(list(self.doors))
        kind, memo = self.doors[run][0], rng.choices(["rent", None, f"A-5{SECRET}"], [16, 3, 1])[0]
        order = self._new_order(run, rng.choice(AMOUNTS), memo, rng.choices(kind.fates, k=rng.choice([0, 0, 1, 1, 2])))
        if kind.has_deadlines and rng.random() < 0.3:
            order.until = time.time() + rng.choice([-60, 1800, 1800, 1800])
        return order

    def _earlier_order(self):
        """One with no answer or, where a key makes that safe, any."""
        orders = list(self.bank.orders.values())
        waiting = [each for each in orders if each.answer is None]
        keyed = [each for each in orders if self.doors[each.run][0].has_keys]
        order = self.rng.choice((waiting if self.rng.random() < 0.9 else keyed) or [self._random_order()])
        if order.answer is None and order.is_lost and self.rng.random() < 0.5:
            order.keys, order.is_lost, order.saved = order.keys + 1, False, None
        return order

    async def order(self):
        await self._ask(self._random_order())

    async def ask_again(self):
        await self._ask(self._earlier_order())

    async def ask_together(self):
        orders = [self._random_order(), self.rng.choice([self._random_order, self._earlier_order])()]
        kinds = [self.doors[order.run][0] for order in orders]
        if not all(kind.overlaps for kind in kinds) or (orders[0] is orders[1] and not kinds[0].has_keys):
            return
        for order in self.bank.orders.values():
            order.fates = [fate for fate in order.fates if not any(word in fate for word in NEEDS_QUIET)]
        self._note("together")
        self.is_alone = False
        try:
            dead = await asyncio.gather(*(self._call(order, self.rng.randrange(2)) for order in orders))
        finally:
            self.is_alone = True
        for at in {*dead} - {None}:
            await self.restart(at)

    async def _ask(self, order):
        if (dead := await self._call(order, self.rng.randrange(2))) is not None:
            await self.restart(dead)

    async def _call(self, order, at):
        """Ask one owner. Gives its number if it died."""
        owner, kind = self.owners[at], self.doors[order.run][0]
        self._note("ask", kind.__name__, f"owner {at}", order)
        caller = self.callers[order.id] = asyncio.ensure_future(owner.door(kind).ask(order))
        while not (await asyncio.wait([caller], timeout=0.002))[0]:
            if self.is_stalled:
                self.clock.skip_timeouts()
        self.callers.pop(order.id, None)
        self.is_stalled = False
        order.is_abandoned = False
        is_dead = owner.store.is_dead or (
            not caller.cancelled() and isinstance(caller.exception(), Crash | JournalError)
        )
        if is_dead or caller.cancelled():
            order.is_lost = True
            self._note("died" if is_dead else "left")
            return at if is_dead else None
        answer = caller.result()
        self._note("answer", answer)
        if order.answer not in (None, answer):
            self.bank.faults.append(f"a result was lost: {order.id}")
        if answer == "ok" and not self.bank.paid(order):
            self.bank.faults.append(f"a payment was reported and not made: {order.id}")
        order.answer = answer
        return None

    async def _befall(self, fate, order):
        self._note("try", order.id, fate)
        self.is_stalled |= fate == "hangs"
        if "cancelled" in fate:
            await self.cancel(order.run)
        if "late" in fate:
            await self.wait_an_hour()
        if "left" in fate and (caller := self.callers.get(order.id)) and caller.cancel():
            order.is_abandoned = True
            for _ in range(3):  # so that the cancellation reaches the gate while the try is still at the bank
                await asyncio.sleep(0)

    def resolution(self, order_id):
        """What the bank's books say of an order now, to a person or a hook that looks."""
        order = self.bank.orders[order_id]
        known = [it.event.result for it in self.runs.events(order.run) if isinstance(it.event, events.Returned)]
        is_new = len(self.bank.paid(order)) > sum(result.value == f"receipt-{order.id}" for result in known)
        return Resolve(True, f"receipt-{order.id}") if is_new else Resolve(False)

    def _started(self):
        return [run for run in self.doors if self.runs.store.last(run)]

    def _pending(self):
        return [each for run in self._started() for each in self.runs.get(run).pending]

    async def decide(self, pending=None):
        if not (pending := pending or self.rng.choice(self._pending() or [None])):
            return
        order, amount = self.bank.orders[pending.args["order"]], pending.args["amount"]
        if pending.kind == "doubt":
            decision = self.resolution(order.id)
        elif self.rng.random() < 0.2 or (self.bank.paid(order) and self.rng.random() < 0.8):
            decision = Reject("ann")
        elif self.rng.random() < 0.2:
            decision = Approve("ann", args={"amount": (amount := self.rng.choice(AMOUNTS))})
        else:
            decision = Approve("ann")
        self._note(type(decision).__name__, order.id, pending.id, decision)
        try:
            self.runs.decide(pending.run_id, pending.id, decision)
        except UsageError as error:  # it has expired, its thread still runs, or the edit breaks a rule
            self._note("refused", error)
            return
        if isinstance(decision, Approve):
            order.approvals.append((amount, pending.expires.timestamp() if pending.expires else float("inf")))

    async def cancel(self, run=None):
        if run := run or self.rng.choice(self._started() or [None]):
            self._note("cancel", run)
            calls, _ = open_calls(self.runs.events(run))
            with suppress(UsageError):  # it is done
                self.runs.cancel(run, by="ann")
                self.bank.cancelled |= {(run, id) for id in calls}

    async def wait_an_hour(self):
        self._note("hour")
        self.clock.wall += 3600

    async def evict(self):
        self._note("evict")
        for owner, run in itertools.product(self.owners, self.doors):
            for door in owner.doors.values():
                door.evict(run)

    async def restart(self, at=None):
        """Replace an owner by a new process, which may have the other version of the policy."""
        at, version = self.rng.randrange(2) if at is None else at, self.rng.randrange(len(THRESHOLDS))
        self._note("restart", f"owner {at}", f"policy {version}")
        await self.end_threads()
        await self.owners[at].close()
        self.owners[at] = Owner(self, version)

    async def doom(self):
        """An owner will die at one of its next commits."""
        at, left = self.rng.randrange(2), self.rng.randrange(5)
        self._note("doom", f"owner {at}", left)
        self.owners[at].store.commits_left = left

    async def end_threads(self):
        """Each payment that hangs now lands, or is lost."""
        while self.bank.hanging:
            self.bank.hanging.pop().set_result(does_land := self.rng.random() < 0.7)
            self._note("thread ends", does_land)
        while threads := [each for each in self.threads if each.is_alive()]:
            await asyncio.to_thread(threads[0].join)

    async def read(self):
        """This process reads its own journal as a file of runs, and another opens it."""
        if self._started():
            self._note("read")
            with suppress(RunBusy):  # a server may still wait for a report, and the file was opened all the same
                Runs(":memory:").import_from(self.path)
            self._check_nothing_is_lost()

    def _check_nothing_is_lost(self):
        streams = self.runs.verify()
        if any(each.problem for each in streams) or self.outsider.count(self.path) < sum(it.events for it in streams):
            self.bank.faults.append("commits were lost")

    async def _settle(self):
        """With no more faults, and people who decide all that waits, every run must be able to go on."""
        for order in self.bank.orders.values():
            order.fates.clear()
        await self.restart(0)
        await self.restart(1)
        self._check_listing()
        for pending in self._pending():
            await self.decide(pending)
        if len(self.kinds) == 1:  # a customer's next conversation must not depend on the return of an earlier one
            self.doors["next"] = self.kinds[0], "ada"
            await self._see_answered([self._new_order("next", 1, "rent")])
        await self._see_answered(list(self.bank.orders.values()))
        await self._see_answered([self._new_order(run, 1, "rent") for run in self.doors])
        self._check_nothing_is_lost()
        finished = [run for run, (kind, _) in self.doors.items() if await self.owners[0].door(kind).finish(run)]
        if not {*finished} <= {*self.runs.prune(datetime.now(UTC) + timedelta(days=365)).runs}:
            self.bank.faults.append("a finished run cannot be pruned")

    def _check_listing(self):
        listed = {run.run_id for status in ("in_doubt", "interrupted") for run in self.runs.list(status=status)}
        if any(each.kind == "doubt" and each.run_id not in listed for each in self._pending()):
            self.bank.faults.append("a run in doubt is not listed")

    async def _see_answered(self, orders):
        for _ in range(6 + 3 * len(orders)):
            if not (orders := [order for order in orders if order.answer is None]):
                return
            for order in orders:
                await self._ask(order)
            for pending in self._pending():
                await self.decide(pending)
        self.bank.faults.append(f"a run is stuck though people have decided: {orders[0].id}")
