"""A bank behind a gate, for the tests of limits and of the controls."""

import itertools

from endstop import Gate, ToolError, Waiting, parse_policy, tool

LIMITED = """
endstop: 1
name: payments
context: {customer: str}
tools:
  pay: {args: {amount: decimal}}
  balance: {effect: read}
limits:
  daily: {sum: pay.amount, per: customer, within: hours(24), max: 100}
  company: {sum: pay.amount, max: 250}
"""
SHARED = """
endstop: 1
name: payments
context: {customer: str}
shared: {key: customer, state: {spent: decimal = 0, payees: "set[str] = set()"}}
tools:
  pay:
    args: {amount: decimal, to: str}
    require: {cap: 0 < args.amount <= 100 - spent}
    after: |
      spent += args.amount
      payees.add(args.to)
  balance: {effect: read}
"""


class Bank:
    """The payee says what happens: `closed` declines, and `silent` pays and never answers."""

    def __init__(self, journal="runs.db"):
        self.journal, self.paid, self._numbers = journal, [], itertools.count()

        async def pay(amount: float, to: str = "shop") -> str:
            if to == "closed":
                raise ToolError("That account is closed.")
            self.paid.append(amount)
            await self.meanwhile()
            if to == "silent":
                raise ConnectionError("No answer.")
            return "paid"

        async def balance() -> int:
            return 7

        self.tools = [pay, tool(balance, effect="read")]

    async def meanwhile(self):
        pass

    def gate(self, text=LIMITED, **options):
        return Gate(parse_policy(text), tools=self.tools, journal=self.journal, **{"name": "desk", **options})

    def pay(self, gate, amount, customer="ann", to="shop", run=None):
        """What came of a payment in a new run: its status, the rules that denied it, or why it waits."""
        run, args = run or f"r{next(self._numbers)}", {"amount": amount, "to": to}
        try:
            result = gate.call_sync(run, "k", "pay", args, context={"customer": customer})
        except Waiting as waiting:
            return waiting.why
        return " ".join(result.rules) or result.status
