"""The cost of one policy decision, beside Cedar's through cedarpy, in one run: `python benchmarks/decisions.py`.

Both judge a refund by its role, its amount, its order and a running total, and must agree on every request. Cedar keeps
no state, so it is handed the total. Its policies and entities are parsed once, as ours are.
"""

import random
import statistics
import sys
import time
from datetime import UTC, datetime

import cedarpy

from endstop import parse_policy
from endstop.policy import Attempt, Machine

ROUNDS, REQUESTS, LEAST_RATIO, MOST_GROWTH = 7, 2000, 3, 1.5
NOW = datetime(2026, 1, 1, tzinfo=UTC)
OURS = parse_policy("""
endstop: 1
name: decisions
tools:
  refund:
    args: {order: str, amount: int}
    require:
      role: actor == "support"
      amount: 0 < args.amount <= 200
      order: args.order != "closed"
      cap: total(refund.amount, order=args.order) + args.amount <= 500
""")
THEIRS = cedarpy.PolicySet.from_str("""
permit(principal == Role::"support", action == Action::"refund", resource)
when { context.amount > 0 && context.amount <= 200 && resource != Order::"closed" }
when { context.total + context.amount <= 500 };
""")
NO_ENTITIES = cedarpy.Entities.from_json_str("[]")


def after(calls):
    """A run in which that many orders have had 350 each."""
    machine = Machine(OURS)
    for number in range(calls):
        machine.succeed(Attempt("refund", {"order": str(number), "amount": 350}, NOW), None)
    return lambda role, order, amount: (
        machine.check(Attempt("refund", {"order": order, "amount": amount}, NOW, role)).decision == "allow"
    )


def cedar(role, order, amount):
    request = {
        "principal": {"type": "Role", "id": role},
        "action": {"type": "Action", "id": "refund"},
        "resource": {"type": "Order", "id": order},
        "context": {"amount": amount, "total": 350},
    }
    return cedarpy.is_authorized(request, THEIRS, NO_ENTITIES).allowed


def sample(decide, requests):
    began = time.process_time()
    for request in requests:
        decide(*request)
    return (time.process_time() - began) / len(requests)


if __name__ == "__main__":
    rng = random.Random(0)
    roles, orders = ["support"] * 9 + ["guest"], [*map(str, range(10)), "closed"]
    requests = [(rng.choice(roles), rng.choice(orders), rng.randint(-10, 220)) for _ in range(REQUESTS)]
    judges = {"cedarpy": cedar, "endstop, after 10 calls": after(10), "endstop, after 100,000": after(100_000)}
    assert all(len({decide(*request) for decide in judges.values()}) == 1 for request in requests)
    rounds = [[sample(decide, requests) for decide in judges.values()] for _ in range(ROUNDS)]
    theirs, early, late = map(statistics.median, zip(*rounds, strict=True))
    for name, seconds in zip(judges, (theirs, early, late), strict=True):
        print(f"{name:26}{seconds * 1e6:7.1f} us   cedarpy / this {theirs / seconds:5.1f}")
    sys.exit(theirs < LEAST_RATIO * max(early, late) or late > MOST_GROWTH * early)
