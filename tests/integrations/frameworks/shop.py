"""A policy and a refund tool, whose payments are a file so that they outlive a process."""

import json
from pathlib import Path

from endstop import Approve, Gate
from tests.support import policy

RULES = """
tools:
  look_up:
    effect: read
  refund:
    args: {amount: decimal}
    require:
      cap: total(refund.amount) + args.amount <= 500
    approve:
      manager: args.amount > 200
"""


def new_gate(more="", rules=RULES, **options):
    return Gate(policy(rules + more), journal="runs.db", **options)


def pay(amount):
    with Path("paid").open("a") as file:
        file.write(f"{json.dumps(amount)}\n")
    return "refunded"


def paid():
    return [json.loads(line) for line in Path("paid").read_text().splitlines()] if Path("paid").exists() else []


def refund(amount: float) -> str:
    """Refund an amount."""
    return pay(amount)


def pending(gate):
    return gate.runs.get("chat").pending


def decide(gate, decision=None):
    (waiting,) = pending(gate)
    gate.runs.decide("chat", waiting.id, decision or Approve(by="manager-1"))
