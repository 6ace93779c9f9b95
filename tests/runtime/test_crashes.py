"""A run that is cut anywhere, under any order of completion, ends the same and repeats no write."""

import asyncio
import random
import signal
import subprocess
import sys

import pytest

from endstop import Agent, Approve, Budget, BudgetExceeded, Resolve, RunBusy, Runs, tool
from endstop.journal import SqliteStore
from endstop.testing import FunctionModel, call
from tests.marks import heavy
from tests.shop import Script, Shop, cut, refund, repeated
from tests.support import ROOT, policy

RULES = policy("""
tools:
  look: {effect: read}
  put: {effect: idempotent}
  pay:
    args: {to: int}
    require: {cap: count(pay) < 3}
    approve: {boss: args.to == 1}
""")


class World:
    """Every effect takes a random number of passes of the event loop."""

    def __init__(self, seed, paid=()):
        self.paid, rng = list(paid), random.Random(seed)

        async def dawdle(value=None):
            for _ in range(rng.randrange(12)):
                await asyncio.sleep(0)
            return value

        async def pay(to: int) -> None:
            await dawdle()
            self.paid.append(to)
            await dawdle()

        async def look(at: int) -> int:
            return await dawdle(at)

        self.tools = [pay, tool(look, effect="read"), tool(look, name="put", effect="idempotent")]
        self.model = FunctionModel(lambda messages: dawdle("ok"))

    def agent(self, store):
        def decide(pending):
            return Approve("ann") if pending.kind == "approval" else Resolve(pending.args["to"] in self.paid)

        async def on_pending(pending):
            return decide(pending)

        return Agent(self.model, tools=self.tools, policy=RULES, pattern=fan, journal=store, on_pending=on_pending)


async def fan(run, task):
    """The branches compete for a budget and a cap, and share a list whose order goes into a prompt."""
    limited, order = run.scope(budget=Budget(steps=3)), []

    async def branch(n):
        await run.race(run.call("look", at=n), run.call("put", at=n))
        try:
            asked = bool(await limited.ask(f"{n} after {order}"))
        except BudgetExceeded:
            asked = False
        order.append(n)
        return asked, (await run.call("pay", to=n)).ok

    return [sum(column) for column in zip(*await run.gather(*map(branch, range(4))), strict=True)]


@pytest.mark.parametrize("seed", [0, 1, *map(heavy, range(2, 5))])
def test_every_prefix_resumes_to_the_same_outcome(seed):
    store, world, worlds = SqliteStore(":memory:"), World(seed), []

    def note(event):
        if type(event).__name__ != "TextDelta":
            worlds.append(list(world.paid))

    assert world.agent(store).run_sync("go", run_id="r", on_event=note).value == [3, 3]
    for length in range(2, len(worlds) + 1):
        for paid in {tuple(worlds[length - 1]), tuple(worlds[min(length, len(worlds) - 1)])}:
            again = World(seed * 1000 + length, paid)
            agent = again.agent(cut(store, "r", length))
            outcome = agent.resume_sync("r")
            assert (outcome.why, outcome.value, len(again.paid)) == ("done", [3, 3], 3), length
            assert not repeated(again.paid) and agent.replay_sync("r").value == [3, 3], length


def test_a_second_owner_is_turned_away():
    shop = Shop()

    async def intrude():
        with pytest.raises(RunBusy):
            await shop.agent().resume("r")
        with pytest.raises(RunBusy, match="Try again"):  # a resume would not bring the message
            await shop.agent().send("r", "Hello?")
        assert Runs("runs.db").get("r").pending == () and Runs("runs.db").list()[0].status == "running"

    shop.after_paying = intrude
    assert shop.agent(refund(1)).run_sync("go", run_id="r").why == "done"


def test_an_intent_is_flushed_to_disk_before_its_write_runs():
    log = []

    class Watched(SqliteStore):
        def commit(self, rows, summaries, *, durable):
            super().commit(rows, summaries, durable=durable)
            log.append(([row.kind for row in rows][-1], self._db.execute("pragma synchronous").fetchone()[0]))

    write = tool(lambda: log.append("write"), name="write")
    Agent(Script(call("write")), tools=[write], journal=Watched("runs.db")).run_sync("go")
    full, normal = 2, 1
    at = log.index("write")
    assert (log[at - 1], log[at + 1]) == (("Admitted", full), ("Prompted", normal))


CHILD = """
import asyncio, os, signal, sys
from tests.shop import Shop, refund

async def strike():
    os.kill(os.getpid(), int(sys.argv[1]))
    await asyncio.sleep(0.05)

shop = Shop()
shop.after_paying = strike
shop.agent(refund(1), refund(2)).run_sync("go", run_id="r")
"""


def struck(number):
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{CHILD}", str(int(number))]
    return subprocess.run(command, capture_output=True, preexec_fn=lambda: signal.signal(2, signal.default_int_handler))


def test_a_killed_owners_run_is_in_doubt_at_once():
    assert struck(signal.SIGKILL).returncode == -signal.SIGKILL
    shop, runs = Shop(), Runs("runs.db")
    assert runs.list()[0].status == "interrupted"
    runs.decide("r", runs.get("r").pending[0].id, Resolve(done=True))
    assert shop.agent(refund(1), refund(2)).resume_sync("r").why == "done" and shop.paid == [2]


def test_ctrl_c_lets_the_write_finish():
    assert b"KeyboardInterrupt" in struck(signal.SIGINT).stderr
    shop = Shop()
    assert Runs("runs.db").get("r").status == "interrupted"
    assert shop.agent(refund(1), refund(2)).resume_sync("r").why == "done" and shop.paid == [2]
