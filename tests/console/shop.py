"""A scripted agent for the console. A task names an amount, and `paid` lists the refunds that were made."""

import os
import re
import signal
from pathlib import Path

from endstop import Agent, parse_policy, tool
from endstop.core.messages import Message, Text
from endstop.core.model import Price, Reply
from endstop.core.outcome import Usage
from endstop.patterns import react
from endstop.testing import FunctionModel, call

RULES = """\
endstop: 1
name: refunds

state:
  stage: Literal["new", "found", "refunded"] = "new"

tools:
  get_order:
    effect: read
    args: {order_id: str}
    after: stage = "found"
  refund:
    args: {order_id: str, amount: decimal}
    require:
      looked-up:
        check: stage == "found"
        say: Look the order up first.
      cap: 0 < args.amount and total(refund.amount) + args.amount <= 500
    approve:
      manager: args.amount > 200
      finance: args.amount > 400
    after: stage = "refunded"

prove:
  capped:
    always: total(refund.amount) <= 500
  large-refunds-are-signed:
    whenever: refund
    always: args.amount <= 200 or approved("manager")
  no-splitting:
    whenever: refund
    always: total(refund.amount) + args.amount <= 200 or approved("manager")
"""
POLICY = parse_policy(RULES, path="refunds.yaml")


def paid():
    return Path("paid").read_text().split() if Path("paid").exists() else []


@tool(effect="read")
def get_order(order_id: str) -> dict:
    return {"item": "Espresso machine", "total": 480, "state": "delivered"}


def predict(order_id: str, amount: float) -> dict:
    return {"refunded": amount, "to": "Visa ending 4242", "left_on_order": 480 - amount}


@tool(simulate=predict)
def refund(order_id: str, amount: float) -> dict:
    with Path("paid").open("a") as bank:
        bank.write(f"{amount:g}\n")
    if amount == 13:
        raise ConnectionError("the bank hung up before it answered")
    if amount == 66:
        os.kill(os.getpid(), signal.SIGKILL)
    return predict(order_id, amount)


def reply(messages):
    amount = int((re.findall(r"\$(\d+)", next(each.text for each in messages if each.role == "user")) or [20])[-1])
    turn = sum(each.role == "assistant" for each in messages)
    if turn == 0:
        parts = [call("get_order", order_id="W1042")]
    elif turn == 1:
        parts = [
            Text(f"The order was delivered, so I will refund ${amount}."),
            call("refund", order_id="W1042", amount=amount),
        ]
    else:
        parts = [Text("I could not make that refund." if messages[-1].error else "The refund is on its way.")]
    return Reply(Message("assistant", tuple(parts)), usage=Usage(input_tokens=900 + 260 * turn, output_tokens=48))


async def pattern(run, task):
    if task.startswith("Ask"):
        return await run.question("Should the refund go to the card, or be store credit?")
    if task.startswith("Sleep"):
        await run.sleep(float(task.split()[1]))
    if task.startswith("Compare"):
        await run.gather(*(run.call("get_order", order_id=f"W{number}") for number in (1041, 1042, 1043)))
        for id, parents, label, score, status in [
            ("0", [], task, None, ""),
            ("1", ["0"], "Refund the whole order", 0.2, "pruned"),
            ("2", ["0"], "Refund the damaged part", 0.8, "kept"),
            ("3", ["0"], "Send a replacement", 0.5, "open"),
            ("4", ["2"], "To the original card", 0.9, "chosen"),
            ("5", ["2", "3"], "As store credit, with the part sent free", 0.4, "failed"),
        ]:
            await run.note("search", {"id": id, "parents": parents, "label": label, "score": score, "status": status})
    return await react(run, task)


def support(journal="runs.db", **options):
    model = FunctionModel(reply, name="scripted", price=Price(3, 15))
    given = {"tools": [get_order, refund], "policy": POLICY, "pattern": pattern, "name": "support"}
    return Agent(model, journal=journal, **given | options)


agent = support()
