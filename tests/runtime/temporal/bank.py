"""The agent of the chaos test. Its bank is a file, which takes no idempotency key and so pays whatever it is sent."""

import asyncio
import os
import signal

from endstop import Agent, parse_policy, tool
from endstop.testing import FunctionModel, call

PAYMENTS, AMOUNT, CAP = 3, 10, 120

POLICY = parse_policy(f"""
endstop: 1
name: bank
context: {{user: str}}
shared: {{key: user, state: {{paid: int = 0}}}}
tools:
  pay:
    args: {{amount: int}}
    require: {{cap: paid + args.amount <= {CAP}}}
    after: paid += args.amount
""")


@tool
async def pay(run: str, n: int, amount: int) -> str:
    await asyncio.sleep(0.01)
    with open("bank.txt", "a") as bank:
        bank.write(f"{run} {n} {os.getpid()}\n")
    try:
        os.rename("fault.txt", f"struck-{os.getpid()}-{run}")  # only one payment can take it
    except FileNotFoundError:
        await asyncio.sleep(0.05)
    else:
        signal.raise_signal(signal.SIGSTOP)  # between the payment and its record, however slow the machine
    return "paid"


async def reply(messages):
    await asyncio.sleep(0.05)
    n = sum(message.role == "tool" for message in messages)
    return call("pay", run=messages[0].text, n=n, amount=AMOUNT) if n < PAYMENTS else "finished"


agent = Agent(FunctionModel(reply), tools=[pay], policy=POLICY, name="bank")
