"""Rows for the Python interface: a gate, an agent, an operator's `Runs`, and memory."""

import asyncio
from contextlib import suppress
from functools import partial

from benchmarks.scaling import desk
from benchmarks.scaling.desk import CHAT, CONTEXT, LONG, SHORT, WORDS
from benchmarks.scaling.measuring import row
from endstop import Approve, Runs, Waiting
from endstop.memory import Memory


async def calls(gate, case):
    await case.calls.make(gate, LONG)


async def new_run(gate, case):
    await case.calls.make(gate, case.calls.key())


async def denial(gate, case):
    assert (await gate.call(LONG, case.calls.key(), *case.calls.pair()[1], context=CONTEXT)).status == "denied"


async def whole_turn(gate, case):
    await gate.hear(LONG, case.calls.text(), context=CONTEXT)
    await case.calls.make(gate, LONG)
    assert not (await gate.finish(LONG, "Done.")).objection


async def approval(gate, case):
    (reading, writing), key = case.calls.pair(amount=950), case.calls.key()
    await gate.call(LONG, None, *reading, context=CONTEXT)
    with suppress(Waiting):
        await gate.call(LONG, key, *writing)
    gate.runs.decide(LONG, gate.runs.get(LONG).pending[0].id, Approve(by="kim"))
    assert (await gate.call(LONG, key, *writing)).ok


async def restart(_, case):
    await case.calls.make(desk.gate(case.journal), LONG)


def with_gate(work, case):
    with asyncio.Runner() as runner:
        gate = desk.gate(case.journal)
        yield lambda: runner.run(work(gate, case))


for name, work in {
    "a read and a write": calls,
    "a new run": new_run,
    "a denial": denial,
    "hear, calls and finish": whole_turn,
    "an approval": approval,
    "the first calls after a restart": restart,
}.items():
    row(f"gate: {name}", postgres=True)(partial(with_gate, work))


def done(outcome):
    assert outcome.why == "done", outcome


@row("agent: a new run", postgres=True)
def run(case):
    agent = desk.agent(case.journal, case.calls)
    yield lambda: done(agent.run_sync(case.calls.text(), context=CONTEXT))


@row("agent: send", postgres=True)
def send(case):
    agent = desk.agent(case.journal, case.calls)
    yield lambda: done(agent.send_sync(CHAT, case.calls.text()))


@row("agent: the first send after a restart")
def send_after_restart(case):
    yield lambda: done(desk.agent(case.journal, case.calls).send_sync(CHAT, case.calls.text()))


def with_runs(work, case):
    yield partial(work, Runs(case.journal))


for name, work in {
    "list": lambda runs: runs.list(limit=10),
    "list by status": lambda runs: runs.list(status="gated", limit=10),
    "list those in doubt": lambda runs: runs.list(status="in_doubt"),
    "page by common words": lambda runs: runs.page(search=" ".join(WORDS[:2]), limit=10),
    "page by a word of one run": lambda runs: runs.page(search=runs.get(SHORT).title),
    "search by a common word": lambda runs: runs.search(WORDS[0], limit=10),
    "search by tool": lambda runs: runs.search(tool="refund", limit=10),
    "search by tool and argument": lambda runs: runs.search(tool="refund", args={"customer": "absent"}),
    "counts": lambda runs: runs.counts(),
    "get a short run": lambda runs: runs.get(SHORT),
    "get the long run": lambda runs: runs.get(LONG),
    "explain a short run": lambda runs: runs.explain(SHORT),
    "one key's state": lambda runs: runs.state.show(name="customer", key="c1"),
    "halt and unhalt": lambda runs: (runs.halt(by="kim", reason="A drill."), runs.unhalt(by="kim")),
}.items():
    row(f"runs: {name}", postgres=True)(partial(with_runs, work))


def memory_of(case):
    memory = Memory(case.folder / "memory.db", embedder=None)
    memory.add_all([case.calls.text(60) for _ in range(case.size)], "handbook")
    return memory


@row("memory: add")
def remember(case):
    memory = memory_of(case)
    yield lambda: memory.add(case.calls.text(60), "notes", user="ada")


@row("memory: search")
def recall(case):
    memory = memory_of(case)
    yield lambda: memory.search(case.calls.text(6), user="ada")
