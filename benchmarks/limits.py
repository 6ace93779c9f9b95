"""The cost of limits as the history grows, and how calls overlap under one: `python -m benchmarks.limits`.

1. A whole gated call under three limits, on SQLite, after 100 and 100,000 calls of one key and of as many keys.
2. One decision under a one-hour cap with 500 earlier calls, beside dogwood-py, which `make bench` installs.
3. 100 customers who pay through a slow bank under one company limit, on PostgreSQL if that is installed.

Exits with 1 if a ratio is missed.
"""

import asyncio
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

from endstop import Gate, parse_policy
from endstop.journal.charges import Account, Charge, replacing
from endstop.policy import Attempt, Machine
from endstop.runtime.engine.limits import read_totals
from endstop.runtime.stored_names import register
from tests import servers

FEW, MANY, ROUNDS, CALLS, MOST_GROWTH, LEAST_RATIO = 100, 100_000, 7, 100, 1.5, 10
BANK_SECONDS, CUSTOMERS = 1.0, 100
HEAD = "endstop: 1\nname: bench\ncontext: {customer: str}\ntools: {pay: {args: {payee: str, amount: int}}}\nlimits:\n"
THREE = parse_policy(f"""{HEAD}
  customer: {{sum: pay.amount, per: customer, within: hours(24), max: 1000000}}
  payee: {{count: pay, per: args.payee, within: days(7), max: 1000000}}
  company: {{sum: pay.amount, within: days(30), max: 1000000}}
""")
HOURLY = parse_policy(f"{HEAD}  hour: {{sum: pay.amount, per: customer, within: hours(1), max: 1000}}")
DOGWOOD = """
permit (principal, action == Bank::Action::"Pay", resource)
when temporal {
    exists (total: Long). (
        (sum_within(amount, 1h,
            Bank::Action::"Pay"::request{input.customer: context.input.customer, input.amount: amount}
        )) == total && total <= 1000
    )
};
"""
DOGWOOD_SCHEMA = """
namespace Bank {
  entity Desk;
  entity Customer;
  action "Pay" appliesTo {
    principal: [Customer], resource: [Desk], context: { input: { amount: Long, customer: String } }
  };
}
"""
numbers = count()


async def pay(payee: str, amount: int) -> str:
    return "paid"


def filled(path, calls, keys):
    """A gate whose journal holds the reservations of that many calls in the last hour, spread over that many keys."""
    gate, began, accounts = Gate(THREE, tools=[pay], journal=path), time.time_ns() // 1000 - 3 * 10**9, {}
    for n in range(calls):
        for name, key in (("customer", f'"{n % keys}"'), ("payee", f'"{n % keys}"'), ("company", "")):
            account = Account("bench", name, key)
            accounts.setdefault(account, []).append(
                Charge(account, began + n, os.urandom(12).hex(), f"old-{n}", Decimal(1))
            )
    gate.runs.store.transact([each for account, charges in accounts.items() for each in replacing(account, charges)])
    return gate


async def sample(gate, keys):
    began = time.process_time()
    for n in (next(numbers) for _ in range(CALLS)):
        key = str(n * 7919 % keys)
        assert (await gate.call(f"run-{n}", "k", "pay", {"payee": key, "amount": 1}, context={"customer": key})).ok
    return (time.process_time() - began) / CALLS


def stored(gate):
    """Bytes of rows and index entries. The file's own size also depends on how full its pages happen to be."""
    with closing(sqlite3.connect(gate.runs.store.location)) as db:
        return db.execute("select sum(payload) from dbstat").fetchone()[0]


async def growth(folder):
    shapes = [(FEW, 1), (MANY, 1), (FEW, FEW), (MANY, MANY)]
    gates = [filled(f"{folder}/{calls}-{keys}.db", calls, keys) for calls, keys in shapes]
    before = list(map(stored, gates))
    rounds = [[await sample(gate, keys) for gate, (_, keys) in zip(gates, shapes, strict=True)] for _ in range(ROUNDS)]
    cpu = list(map(statistics.median, zip(*rounds, strict=True)))
    sizes = [(stored(gate) - size) / (ROUNDS * CALLS) for gate, size in zip(gates, before, strict=True)]
    for (calls, keys), seconds, size in zip(shapes, cpu, sizes, strict=True):
        print(f"{calls:8,} calls in the window, {keys:8,} keys {seconds * 1e6:8,.0f} us {size:8,.0f} bytes a call")
    ratios = [figures[at + 1] / figures[at] for figures in (cpu, sizes) for at in (0, 2)]
    print("CPU by calls {:.2f}, by keys {:.2f}; bytes by calls {:.2f}, by keys {:.2f}".format(*ratios))
    return max(ratios) <= MOST_GROWTH


async def beside_dogwood(folder):
    sys.path.append(os.path.join(sys.prefix, "dogwood"))
    try:
        from dogwood.native import NativeAuthorizer
    except ImportError:
        print("dogwood-py is not installed, so it is not compared.")
        return True
    gate, context = Gate(HOURLY, tools=[pay], journal=f"{folder}/hourly.db"), {"customer": "ada"}
    for n in range(500):
        await gate.call(f"run-{n}", "k", "pay", {"payee": "shop", "amount": 1}, context=context)
    store, machine = gate.runs.store, Machine(HOURLY, context)
    names = register(store, HOURLY, "gate")

    def ours(amount):
        attempt = Attempt("pay", {"payee": "shop", "amount": amount}, datetime.now(UTC))
        used = read_totals(store, names, machine.charges(attempt))
        return machine.check(attempt._replace(used=used)).decision == "allow"

    def theirs(amount):
        request = "Bank::Action::Pay", 'Bank::Customer::"ada"', 'Bank::Desk::"desk"'
        return authorizer.authorize_request(*request, {"amount": amount, **context}) == "Allow"

    def timed(decide):
        began = time.process_time()
        assert all(decide(1) for _ in range(20))
        return (time.process_time() - began) / 20

    rounds = []
    for _ in range(ROUNDS):  # it records each request that it judges, so each round has one of its own
        authorizer = NativeAuthorizer(DOGWOOD, DOGWOOD_SCHEMA)
        assert all(theirs(1) for _ in range(500))
        rounds.append((timed(theirs), timed(ours)))
    assert not theirs(501) and not ours(501)
    other, own = map(statistics.median, zip(*rounds, strict=True))
    print(f"A decision: dogwood-py {other * 1e6:,.0f} us, Endstop {own * 1e6:,.0f} us; ratio {other / own:.1f}")
    return other >= LEAST_RATIO * own


async def overlap(url):
    inside, most = set(), 0

    async def pay(payee: str, amount: int) -> str:
        nonlocal most
        inside.add(payee)
        most = max(most, len(inside))
        await asyncio.sleep(BANK_SECONDS)
        inside.remove(payee)
        return "paid"

    gate = Gate(THREE, tools=[pay], journal=url)
    await gate.call("first", "k", "pay", {"payee": "first", "amount": 1}, context={"customer": "first"})
    began, keys = time.monotonic(), map(str, range(CUSTOMERS))
    calls = (gate.call(key, "k", "pay", {"payee": key, "amount": 1}, context={"customer": key}) for key in keys)
    paid = sum(result.ok for result in await asyncio.gather(*calls))
    seconds = time.monotonic() - began
    print(f"PostgreSQL: {paid} paid in {seconds:.1f} s, {most} at once at a bank that takes {BANK_SECONDS:g} s")
    return most == CUSTOMERS


def main():
    with tempfile.TemporaryDirectory() as folder:
        held = [asyncio.run(growth(folder)), asyncio.run(beside_dogwood(folder))]
    try:
        with servers.postgres(fsync=True) as server:
            held.append(asyncio.run(overlap(server.new_database())))
    except servers.Absent as absent:
        print(absent)
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
