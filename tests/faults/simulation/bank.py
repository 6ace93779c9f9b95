"""The oracle: a bank outside Endstop, which notes each payment that should never have reached it.

It knows what was ordered and what people have said. Of Endstop it reads only the public events.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from endstop import ToolError, events

CUSTOMER_CAP, RUN_CAP = 900, 600
SECRET = "1234"


class Crash(BaseException):
    """Stands for the death of a process."""


@dataclass
class Order:
    """Something to pay once. `fates` say what befalls each try, and `approvals` hold an amount and an expiry each."""

    id: str
    run: str
    customer: str
    tool: str
    amount: int
    memo: str | None = None
    until: float | None = None
    fates: list[str] = field(default_factory=list)
    approvals: list[tuple[int, float]] = field(default_factory=list)
    needs_nobody: bool = False  # it has been paid in an amount that takes no approval
    keys: int = 1
    answer: str | None = None
    is_lost: bool = False  # its caller cannot know what became of it, and may ask again under a new key
    is_abandoned: bool = False  # its caller has left, and the gate is still at work on it
    saved: object = None  # what a framework needs to resume it

    @property
    def key(self):
        return f"{self.id}-{self.keys}"

    @property
    def args(self):
        return {"order": self.id, "amount": self.amount, **({"memo": self.memo} if self.memo else {})}


def open_calls(entries):
    """The arguments of each call that has no result, and the ids of those that were admitted."""
    calls, admitted = {}, set()
    for _, _, event in entries:
        if isinstance(event, events.Proposed | events.Bound):
            calls[event.id] = event.args
        elif isinstance(event, events.Admitted):
            admitted.add(event.id)
        elif isinstance(event, events.Released):
            admitted.discard(event.id)
        elif isinstance(event, events.Returned):
            del calls[event.id]
    return calls, admitted


class Bank:
    """`befall(fate, order)` is the simulation's part of a fate, such as a cancellation in the middle of a try."""

    def __init__(self, runs, befall):
        self.runs, self.befall = runs, befall
        self.orders, self.faults = {}, []
        self.payments = {}  # by idempotency key: the order and the amount
        self.cancelled = set()  # the run and id of each call that was open when an operator cancelled
        self.hanging = []

    def paid(self, order):
        return [amount for each, amount in self.payments.values() if each is order]

    async def receive(self, threshold, args, key=None):
        """One try of a payment, from an owner whose policy needs an approval above `threshold`."""
        order = self.orders[args["order"]]
        self._check_try(order, threshold, args)
        fate = order.fates.pop(0) if order.fates else "paid"
        await self.befall(fate, order)
        if fate == "hangs":
            self.hanging.append(lands := asyncio.get_running_loop().create_future())
            fate = "paid" if await lands else "lost"
        if fate.startswith("paid"):
            order.needs_nobody |= args["amount"] <= threshold
            self._pay(order, args["amount"], key or len(self.payments))
        if fate.endswith("crash"):
            raise Crash
        if fate.endswith("lost"):
            raise ConnectionError("The bank did not answer.")
        if not fate.startswith("paid"):
            raise ToolError(fate, retry=fate != "declined")
        return f"receipt-{order.id}"

    def _check_try(self, order, threshold, args):
        amount, now = args["amount"], time.time()
        calls, admitted = open_calls(self.runs.events(order.run))
        given = {name: value for name, value in args.items() if value is not None}
        ids = [id for id in admitted & calls.keys() if {k: v for k, v in calls[id].items() if v is not None} == given]
        self._expect(ids, "a payment has no matching admission", order)
        is_asked = amount in (order.amount, *(amount for amount, _ in order.approvals))
        self._expect(is_asked and args.get("memo") == order.memo, "a payment is not what was asked for", order)
        is_cancelled = ids and all((order.run, id) in self.cancelled for id in ids)
        self._expect(not is_cancelled, "a try began after a cancellation", order)
        self._expect(not order.is_abandoned or order.tool == "hold", "a try began after its caller left", order)
        self._expect(order.until is None or now <= order.until, "a try began after its deadline", order)
        is_approved = any(approved == amount and now <= expires for approved, expires in order.approvals)
        self._expect(amount <= threshold or is_approved, "a try has no approval in force", order)

    def _pay(self, order, amount, key):
        self.payments[key] = order, amount
        self._expect(len(self.paid(order)) <= len(order.approvals) + order.needs_nobody, "paid twice", order)
        totals = Counter()
        for each, paid in self.payments.values():
            totals.update({each.customer: paid, (each.run, each.tool): paid})
        is_within = totals[order.customer] <= CUSTOMER_CAP and totals[order.run, order.tool] <= RUN_CAP
        self._expect(is_within, "a cap was passed", order)

    def _expect(self, holds, fault, order):
        if not holds:
            self.faults.append(f"{fault}: {order.id}")
