"""A scripted agent that refunds, all at once, each "ORDER $AMOUNT" of the user's last message."""

import re
from dataclasses import dataclass, field
from typing import Literal

from endstop import Agent, parse_policy
from endstop.core.messages import Message, Text
from endstop.core.model import Price, Reply
from endstop.core.outcome import Usage
from endstop.patterns import react
from endstop.testing import FunctionModel, call

RULES = """\
endstop: 1
name: refunds
context:
  customer: str = "ada"
types:
  Receipt: {receipt: str, cents: int}
tools:
  refund:
    args: {order: str, amount: decimal}
    returns: Receipt
    require:
      cap:
        check: args.amount <= 2000
        say: No refund is above 2,000.
      once: args.order not in refunded
    approve:
      manager: args.amount > 200
      finance: args.amount > 1000
    after: refunded.add(args.order)
limits:
  customer-day: {sum: refund.amount, per: customer, within: hours(24), max: 5000}
shared:
  key: customer
  state:
    refunded: set[str] = set()
prove:
  small: {whenever: refund, always: args.amount <= 100}
"""


def reply(messages):
    last = messages[-1]
    asked = re.findall(r"(\d+) \$(\d+)", last.text) if last.role == "user" else []
    parts = [call("refund", order=order, amount=int(amount)) for order, amount in asked] or [Text("That is all done.")]
    return Reply(Message("assistant", tuple(parts)), usage=Usage(input_tokens=900, output_tokens=48))


async def pattern(run, task):
    return await run.question(task.removeprefix("Ask: ")) if task.startswith("Ask: ") else await react(run, task)


@dataclass
class Desk:
    journal: str = "runs.db"
    paid: list = field(default_factory=list)

    def agent(self, rules=RULES, **options):
        def refund(order: str, amount: float, to: Literal["card", "credit"] = "card") -> dict:
            self.paid.append((order, amount))
            if amount == 13:
                raise ConnectionError("the bank hung up before it answered")
            return {"receipt": f"R-{order}", "cents": round(amount * 100)}

        model = FunctionModel(reply, name="scripted", price=Price(3, 15))
        given = {"tools": [refund], "policy": parse_policy(rules, path="refunds.yaml"), "pattern": pattern}
        return Agent(model, journal=self.journal, name="support", **given | options)
