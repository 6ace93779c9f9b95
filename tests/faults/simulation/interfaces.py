"""An owner, which stands for one process, and its two plainest doors: `Agent` and `Gate`.

A door's `ask(order)` gives the call's status, or `None` while it has no answer.
"""

import asyncio
import json
import threading
from datetime import UTC, datetime
from functools import cache

from endstop import (
    Agent,
    Call,
    Gate,
    Guard,
    JournalError,
    Retry,
    RunBusy,
    ToolContext,
    Waiting,
    events,
    parse_policy,
    tool,
)
from endstop.journal import SqliteStore
from endstop.testing import ScriptedModel
from tests.faults.simulation.bank import CUSTOMER_CAP, RUN_CAP, SECRET

APPROVAL_SECONDS, TIMEOUT = 1800, 1000
THRESHOLDS = (200, 150)  # of each version of the policy
CAPS = {
    "shared": {"shared": {"key": "customer", "state": {"spent": "int = 0"}}},
    "limits": {"limits": {"customer": {"sum": ["pay.amount", "hold.amount"], "per": "customer", "max": CUSTOMER_CAP}}},
}


@cache
def policy_of(version, cap):
    """The second version asks for approval sooner, and needs an argument that earlier calls lack."""
    tools = {}
    for name, effect in (("pay", "write"), ("hold", "idempotent")):
        tools[name] = {
            "effect": effect,
            "args": {"amount": "int", **({"memo": "str"} if version else {})},
            "require": {"run": f"total({name}.amount) + args.amount <= {RUN_CAP}"},
            "approve": {"boss": f"args.amount > {THRESHOLDS[version]}"},
        }
        if cap == "shared":
            tools[name]["require"]["customer"] = f"spent + args.amount <= {CUSTOMER_CAP}"
            tools[name]["after"] = "spent += args.amount"
    return parse_policy(
        json.dumps({"endstop": 1, "name": "bank", "context": {"customer": "str"}, "tools": tools} | CAPS[cap])
    )


class MortalStore(SqliteStore):
    """After `commits_left` more commits its process is dead: nothing more reaches the file."""

    commits_left = None

    def commit_group(self, *args, **options):
        if self.commits_left is not None:
            self.commits_left -= 1
            if self.is_dead:
                raise JournalError("The process died.")
        return super().commit_group(*args, **options)

    @property
    def is_dead(self):
        return self.commits_left is not None and self.commits_left < 0


class Meddler(Guard):
    """User code that changes what it is shown."""

    async def on_call(self, run, call):
        call.args["amount"] = min(call.args["amount"], 100)


def meddle(run_id, event):
    if isinstance(event, events.Bound):
        event.args["amount"] = 1


def pay(order: str, amount: int, context: ToolContext, memo: str | None = None) -> str:
    context.deps.world.threads.append(threading.current_thread())
    return context.deps.pay_from_thread({"order": order, "amount": amount, "memo": memo})


def hold(order: str, amount: int, context: ToolContext, memo: str | None = None) -> str:
    context.deps.world.threads.append(threading.current_thread())
    return context.deps.pay_from_thread({"order": order, "amount": amount, "memo": memo}, context.key)


def reconcile(order, context: ToolContext, **_):
    return context.deps.world.resolution(order) if context.deps.world.reconciles else None


OPTIONS = {"timeout": TIMEOUT, "retry": Retry(3, first=0), "reconcile": reconcile}
TOOLS = tool(pay, **OPTIONS), tool(hold, effect="idempotent", **OPTIONS)


class Owner:
    def __init__(self, world, version):
        self.world, self.version, self.policy = world, version, policy_of(version, world.cap)
        self.store, self.doors, self._loop = MortalStore(world.path), {}, asyncio.get_running_loop()
        self.options = {
            "journal": self.store,
            "deps": self,
            "approval_seconds": APPROVAL_SECONDS,
            "secrets": {"pin": SECRET},
            "guards": [Meddler()] if world.meddler == "guard" else [],
            "observer": meddle if world.meddler == "observer" else None,
        }

    async def pay(self, args, key=None):
        return await self.world.bank.receive(THRESHOLDS[self.version], args, key)

    def pay_from_thread(self, args, key=None):
        return asyncio.run_coroutine_threadsafe(self.pay(args, key), self._loop).result()

    def door(self, kind):
        return self.doors.get(kind) or self.doors.setdefault(kind, kind(self))

    async def close(self):
        for door in self.doors.values():
            await door.close()


class Door:
    tools = ("pay",)
    fates = ("declined", "lost", "paid, then lost")
    has_keys = False  # whether asking again is known to be the same call
    has_deadlines = False
    overlaps = True  # whether the simulation can make two calls at once through it

    def __init__(self, owner):
        self.owner = owner

    def evict(self, run_id):
        """Drop what is cached of a run."""

    async def finish(self, run_id):
        """End a run. Gives whether it can now be pruned."""

    async def close(self):
        pass


IN_PROCESS_FATES = (
    *Door.fates,
    "crash",
    "paid, then crash",
    "hangs",
    "busy",
    "busy, and cancelled",
    "busy, and late",
    "late, and lost",
    "cancelled, and lost",
    "paid to a caller who left",
    "busy to a caller who left",
)


class GateDoor(Door):
    tools, fates, has_keys = ("pay", "hold"), IN_PROCESS_FATES, True

    def __init__(self, owner):
        self.owner, self.gate = owner, Gate(owner.policy, tools=TOOLS, **owner.options)

    async def ask(self, order):
        try:
            result = await self.gate.call(
                order.run, order.key, order.tool, order.args, context={"customer": order.customer}
            )
        except Waiting as waiting:
            order.is_lost |= waiting.why == "in_doubt"
            return None
        return result.status

    def evict(self, run_id):
        self.gate._leases.cache.take(run_id)

    async def finish(self, run_id):
        await self.gate.finish(run_id, "bye")
        return not self.gate.runs.get(run_id).pending


class AgentDoor(Door):
    """Each order is a turn, whose pattern previews the call and then makes it."""

    tools, fates, has_deadlines = ("pay", "hold"), IN_PROCESS_FATES, True

    def __init__(self, owner):
        self.owner = owner
        self.agent = Agent(ScriptedModel(), tools=TOOLS, policy=owner.policy, pattern=self._pattern, **owner.options)

    async def _pattern(self, run, task):
        order = self.owner.world.bank.orders[task]
        scope = run.scope(until=datetime.fromtimestamp(order.until, UTC) if order.until else None)
        (preview,) = await scope.preview([call := Call(order.tool, order.args)])
        return preview.decision, (await scope.call(call)).status

    async def ask(self, order):
        try:
            return await self._ask(order)
        except RunBusy:
            return None

    async def _ask(self, order):
        world, exists = self.owner.world, self.owner.store.last(order.run)
        entries = self.agent.runs.events(order.run) if exists else ()
        said = [event.message.text for _, _, event in entries if isinstance(event, events.Said)]
        is_plain = order.id not in said and not order.fates and world.is_alone and not world.meddler
        if order.id in said[:-1]:
            return "left behind"
        if order.id in said:
            outcome = await self.agent.resume(order.run)
        elif not exists:
            outcome = await self.agent.run(order.id, run_id=order.run, context={"customer": order.customer})
        elif (await self.agent.resume(order.run)).pending:  # the last turn still waits for a person
            return None
        else:
            outcome = await self.agent.send(order.run, order.id)
        if outcome.why != "done":
            return "cancelled" if outcome.why == "cancelled" else None
        preview, status = outcome.value
        if is_plain and (preview, status) not in (("allow", "ok"), ("deny", "denied")):
            world.bank.faults.append(f"a preview differs from the gate: {order.id}")
        return status
