"""Agents for the commands to find. Tests copy this file into their own folder."""

import asyncio
import os
import signal
from dataclasses import replace
from pathlib import Path

from endstop import Agent, Budget, parse_policy, tool
from endstop.testing import FunctionModel, call

POLICY = """
endstop: 1
name: shop
context: {cap: decimal = 500}
tools:
  pay:
    args: {amount: decimal}
    require: {cap: total(pay.amount) + args.amount <= cap}
    approve: {manager: args.amount > 100}
"""


@tool(simulate=lambda amount: f"paid {amount:g}")
async def pay(amount: float) -> str:
    """Pay money out."""
    print("a tool's own output")
    with open("paid", "a") as paid:
        paid.write(f"{amount:g}\n")
    if name := os.environ.get("SIGNAL_IN_PAY"):
        os.kill(os.getpid(), signal.Signals[name])
        await asyncio.sleep(0.4)
    return f"paid {amount:g}"


def reply(messages):
    """Pays each number in the user's latest message, one step at a time."""
    start = max(at for at, message in enumerate(messages) if message.role == "user")
    amounts = [int(word) for word in messages[start].text.split() if word.isdecimal()]
    results = [message.text for message in messages[start:] if message.role == "tool"]
    return call("pay", amount=amounts[len(results)]) if len(results) < len(amounts) else f"Finished: {results}"


async def interview(run, task):
    return f"Hello, {await run.question('Who is there?')}."


async def faulty(run, task):
    return 1 / 0


agent = Agent(FunctionModel(reply), tools=[pay], policy=parse_policy(POLICY))
frugal = replace(agent, budget=Budget(steps=1, calls={"pay": 2}))
reworded = replace(agent, instructions="Be brief.")
elsewhere = replace(agent, journal=Path("own.db"))
asker = replace(agent, pattern=interview)
broken = replace(agent, pattern=faulty)
