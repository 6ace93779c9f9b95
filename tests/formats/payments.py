"""The program that wrote the journal of format 2. It stands for a user's, so it must keep working unchanged."""

from decimal import Decimal

from endstop import Gate, parse_policy

POLICY = """
endstop: 1
name: payments
context: {customer: str}
facts: {is_open: {returns: bool}}
shared: {key: customer, state: {payees: "set[str] = set()"}}
tools:
  pay:
    args: {amount: decimal, to: str}
    require: {open: is_open(), once: args.to not in payees}
    approve: {manager: args.amount > 200}
    after: payees.add(args.to)
limits:
  daily: {sum: pay.amount, per: customer, within: days(36500), max: 500}
  company: {sum: pay.amount, max: 2000}
"""


def pay(amount: Decimal, to: str) -> str:
    if to == "silent":
        raise ConnectionError("The line went dead.")
    return "paid"


class Payments:
    def __init__(self, journal):
        self.journal = journal

    def gate(self, text=POLICY):
        return Gate(parse_policy(text), tools=[pay], facts={"is_open": lambda: True}, journal=self.journal, name="till")

    def pay(self, run_id, amount, *, key="k", to="shop", customer="ada", text=POLICY):
        return self.gate(text).call_sync(
            run_id, key, "pay", {"amount": amount, "to": to}, context={"customer": customer}
        )
