"""The work that the campaign disturbs, and what must hold afterwards. The world is a few files beside the journal."""

import asyncio
import json
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

from endstop import Agent, Approve, Resolve, Runs, ToolContext, tool
from endstop.journal import SqliteStore
from endstop.testing import FunctionModel, call
from tests.support import policy

JOURNAL = "runs.db"
AMOUNTS = (110, 120, 250, 130)
LOST = "A result was lost"

RULES = policy("""
context: {cap: int}
shared: {key: cap, state: {paid: int = 0}}
tools:
  quote: {effect: read}
  book: {effect: idempotent}
  pay:
    args: {amount: int}
    require: {cap: paid < cap}
    approve: {boss: args.amount > 200}
    after: paid += 1
""")
PLAN = [call("quote"), call("book"), *(call("pay", amount=amount) for amount in AMOUNTS)]


def note(name, *fields):
    with open(name, "a") as file:
        file.write(json.dumps(fields) + "\n")


def noted(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


@tool(effect="read")
async def quote() -> str:
    """Quote."""
    return "quoted"


@tool(effect="idempotent")
async def book(context: ToolContext) -> str:
    """Book."""
    note("booked", context.run_id, context.key)
    return "booked"


@tool
async def pay(amount: int, context: ToolContext) -> str:
    """Pay. The receipt is random, so only a result that was kept can hold it."""
    await asyncio.sleep(0)
    note("paid", context.run_id, amount, receipt := f"receipt-{secrets.token_hex(4)}")
    await asyncio.sleep(0)
    return receipt


def next_move(results):
    """The answer quotes every result, and differs each time that it is asked for."""
    return PLAN[len(results)] if len(results) < len(PLAN) else " ".join([*results, secrets.token_hex(4)])


class Bank:
    """`size` runs at once, under a shared cap that is one payment short of what they want."""

    def __init__(self, size, store=None, model=None):
        self.ids, self.cap = [f"r{number}" for number in range(size)], size * len(AMOUNTS) - 1
        scripted = FunctionModel(lambda messages: next_move([each.text for each in messages if each.role == "tool"]))
        self.store = store or SqliteStore(JOURNAL)
        self.agent = Agent(model or scripted, tools=[quote, book, pay], policy=RULES, journal=self.store)

    async def work(self):
        """Do as an honest operator would, until every run is done."""
        for _ in range(40):
            outcomes = await asyncio.gather(*map(self._carry_on, self.ids), return_exceptions=True)
            for error in (each for each in outcomes if isinstance(each, BaseException)):
                raise error
            if all(outcome.why == "done" for outcome in outcomes):
                return
            for pending in (each for outcome in outcomes for each in outcome.pending if each.run_id == outcome.run_id):
                self._decide(pending)
        raise AssertionError(f"The runs are stuck: {outcomes}")

    async def _carry_on(self, run_id):
        rows = list(self.store.read(run_id))
        if not rows:
            outcome = await self.agent.run("go", run_id=run_id, context={"cap": self.cap})
        elif not any(row.kind == "Said" for row in rows):
            outcome = await self.agent.send(run_id, "go")
        else:
            outcome = await self.agent.resume(run_id)
        note("told", run_id, outcome.why, outcome.value, self.store.last(run_id)[-1].hash.hex())
        return outcome

    def _decide(self, pending):
        decision = Approve("ann")
        if pending.kind == "doubt":
            receipts = [each[2] for each in noted("paid") if each[:2] == [pending.run_id, pending.args["amount"]]]
            decision = Resolve(True, receipts[0]) if receipts else Resolve(False)
        self.agent.runs.decide(pending.run_id, pending.id, decision)
        note("decided", pending.run_id, pending.kind)

    def check(self, most_doubts):
        self._check_writes()
        self._check_results(most_doubts)
        self._check_chains()

    def _check_writes(self):
        paid = [(run_id, amount) for run_id, amount, _ in noted("paid")]
        assert len(set(paid)) == len(paid), f"A payment was made twice: {paid}"
        assert len(paid) == self.cap and {amount for _, amount in paid} <= set(AMOUNTS), f"The cap is off: {paid}"
        assert len(set(map(tuple, noted("booked")))) == len(self.ids), "A booking was repeated under another key"

    def _check_results(self, most_doubts):
        for run_id in self.ids:
            answers = {value for id, why, value, _ in noted("told") if id == run_id and why == "done"}
            assert answers == {self.agent.replay_sync(run_id).value}, f"{LOST}: {run_id} answered {answers}"
            quoted = [word for word in answers.pop().split() if word.startswith("receipt-")]
            assert quoted == [receipt for id, _, receipt in noted("paid") if id == run_id], f"{LOST}: a receipt"
            assert noted("decided").count([run_id, "approval"]) <= 1, f"{LOST}: an approval"
        assert sum(kind == "doubt" for _, kind in noted("decided")) <= most_doubts, f"{LOST}: too many doubts"

    def _check_chains(self):
        runs = Runs(self.store)
        assert not (broken := [each for each in runs.verify() if each.problem]), broken
        for run_id in self.ids:
            rows = list(self.store.read(run_id))
            heads = {head for id, _, _, head in noted("told") if id == run_id}
            assert heads <= {row.hash.hex() for row in rows}, f"{LOST}: the events behind an outcome"
            assert (times := [row.at for row in rows]) == sorted(times), "Time went backwards"
        assert runs.counts() == {"done": len(self.ids)}, f"The index is off: {runs.counts()}"
        with closing(sqlite3.connect(JOURNAL)) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
