"""The workload: a support desk whose policy has history, an approval, limits and shared state, and seeded calls."""

import random
from itertools import accumulate, count

from endstop import Agent, Budget, Gate, parse_policy, tool
from endstop.testing import FunctionModel, call

POLICY = """
endstop: 1
name: desk
context: {shop: str}
shared:
  key: shop
  state:
    refunded: set[str] = set()
tools:
  look_up:
    effect: read
    args: {order: str}
  refund:
    args: {order: str, customer: str, amount: int, note: str}
    require:
      looked-up: called(look_up, order=args.order)
      once: args.order not in refunded
      cap: 0 < args.amount and total(refund.amount) + args.amount <= 1000000000
    approve: {manager: args.amount > 900}
    after: refunded.add(args.order)
limits:
  customer: {count: refund, per: args.customer, within: days(7), max: 1000000}
  company: {sum: refund.amount, within: days(30), max: 1000000000}
"""
LONG, SHORT, CHAT, CONTEXT = "long", "short-0", "chat", {"shop": "main"}

_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
WORDS = [a + b + c for a in _SYLLABLES for b in _SYLLABLES for c in "ns"]  # the commonest first
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


async def look_up(order: str) -> str:
    """Look an order up."""
    return f"{order}: {'a kettle, delivered. ' * 10}"


async def refund(order: str, customer: str, amount: int, note: str) -> str:
    """Refund an order."""
    return "refunded"


TOOLS = [tool(look_up, effect="read"), refund]


def gate(journal):
    return Gate(parse_policy(POLICY), tools=TOOLS, journal=journal, name="desk")


def agent(journal, calls):
    """At each turn it looks an order up, refunds it, and answers."""
    due = []

    def model(messages):
        due.extend(calls.pair() if messages[-1].role == "user" else ())
        return call((step := due.pop(0))[0], **step[1]) if due else calls.text()

    policy, budget = parse_policy(POLICY), Budget(steps=None)
    return Agent(FunctionModel(model), tools=TOOLS, policy=policy, budget=budget, journal=journal)


class Calls:
    """Calls that the policy allows, and text whose words are as unevenly common as a language's."""

    def __init__(self, seed):
        self.chance, self._numbers = random.Random(seed), count()

    def key(self):
        return f"{self.chance.getrandbits(40):010x}{next(self._numbers)}"

    def text(self, most=12):
        return " ".join(self.chance.choices(WORDS, cum_weights=_ZIPF, k=self.chance.randint(most // 2, most)))

    def pair(self, amount=None):
        """A look-up and a refund of a new order."""
        order, customer = f"W{self.key()}", f"c{int(self.chance.paretovariate(0.3)) % 10**6}"
        args = {"order": order, "customer": customer, "amount": amount or self.chance.randint(1, 900)}
        return [("look_up", {"order": order}), ("refund", {**args, "note": self.text()})]

    async def make(self, gate, run_id, context=CONTEXT):
        for name, args in self.pair():
            result = await gate.call(run_id, self.key(), name, args, context=context)
            assert result.ok, result
