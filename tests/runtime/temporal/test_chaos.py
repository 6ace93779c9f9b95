"""Three workers and 200 runs, while workers are killed and frozen and PostgreSQL crashes."""

import asyncio
import os
import signal
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from endstop import Resolve, events
from tests import servers
from tests.runtime.temporal import bank
from tests.shop import repeated

pytest.importorskip("temporalio")
from endstop.runtime.temporal import Dispatcher

RUNS, USERS, LEASE = 200, 40, 3
FAULTS = ("kill", "freeze", "crash", "kill", "freeze")


@pytest.fixture
def postgres():
    yield from servers.for_fixture(servers.postgres)


def payments():
    """What the bank has paid, in order: the run, which of its payments, and the worker's process."""
    return [(run, int(n), int(pid)) for run, n, pid in map(str.split, Path("bank.txt").read_text().splitlines())]


def user_of(run_id):
    return f"user{int(run_id) // (RUNS // USERS)}"


async def until(condition, what):
    return await asyncio.to_thread(servers.wait_until, condition, what, 300, 0.1)


class Storm:
    def __init__(self, postgres, workers, dispatcher):
        self.postgres, self.workers, self.dispatcher = postgres, workers, dispatcher
        self.runs = dispatcher.agents["bank"].runs
        self.alive = [workers.start() for _ in range(3)]
        self.doubts = 0

    async def wave(self, run_ids, fault):
        """Start runs, and strike a worker that has just paid and has not yet recorded it."""
        await asyncio.to_thread(self.workers.wait_until_ready)
        await self.start(run_ids[: -RUNS // USERS])
        Path("fault.txt").touch()
        await self.start(run_ids[-RUNS // USERS :])  # one user's, so that a payment is sure to follow
        (mark,) = await until(lambda: list(Path().glob("struck-*")), "a payment")
        mark.unlink()
        _, pid, run_id = mark.name.split("-")
        (victim,) = [each for each in self.alive if each.pid == int(pid)]
        await asyncio.to_thread(os.waitpid, victim.pid, os.WUNTRACED)
        if fault == "kill":
            victim.kill()
            victim.wait()
            self.alive = [self.workers.start() if each is victim else each for each in self.alive]
        elif fault == "freeze":
            await until(lambda: self.runs.store.summary(run_id).status == "in_doubt", "another worker to take over")
            victim.send_signal(signal.SIGCONT)
        else:
            self.postgres.crash()
            victim.send_signal(signal.SIGCONT)
            await asyncio.to_thread(self.postgres.start)

    async def start(self, run_ids):
        starts = (self.dispatcher.start("bank", id, run_id=id, context={"user": user_of(id)}) for id in run_ids)
        await asyncio.gather(*starts)

    def is_calm(self):
        time.sleep(0.5)
        return set(self.runs.counts()) <= {"done", "in_doubt"}

    def resolve(self):
        """As an operator would, from the bank's statement. Whether every run is done."""
        paid = {(run, n) for run, n, _ in payments()}
        for run in self.runs.list(status="in_doubt", limit=RUNS):
            for doubt in self.runs.get(run.run_id).pending:
                self.doubts += 1
                self.runs.decide(run.run_id, doubt.id, Resolve((run.run_id, doubt.args["n"]) in paid))
        return self.runs.counts() == {"done": RUNS}

    async def blow(self):
        for number, fault in enumerate(FAULTS):
            size = RUNS // len(FAULTS)
            await self.wave([str(n) for n in range(number * size, (number + 1) * size)], fault)
        await until(self.is_calm, "every run to end or be in doubt")
        print("After the faults:", self.runs.counts())
        await until(lambda: self.is_calm() and self.resolve(), "every run to end")


@pytest.mark.heavy
def test_no_fault_repeats_a_write_breaks_a_chain_or_passes_a_cap(postgres, temporal):
    url = f"{postgres.new_database()}?lease_seconds={LEASE}"
    Path("bank.txt").touch()
    with servers.Workers(f"{bank.__file__}:agent", "--journal", url, "--temporal", temporal, "--slots", 10) as workers:
        storm = Storm(postgres, workers, Dispatcher([replace(bank.agent, journal=url)], address=temporal))
        asyncio.run(storm.blow())
        for worker in storm.alive:
            worker.terminate()
        assert [worker.wait(60) for worker in storm.alive] == [0, 0, 0]

    runs, paid = storm.runs, [(run, n) for run, n, _ in payments()]
    print(f"{len(paid)} payments, {storm.doubts} doubts, {workers.said.count('LeaseLost')} appends refused.")
    assert not repeated(paid) and sorted(paid, key=lambda each: each[0]) == sorted(paid)
    assert sorted(paid) == sorted((str(id), n) for id in range(RUNS) for n in recorded_payments(runs, str(id)))
    # Each user's runs ask for more than the cap, so it must be reached and not passed.
    assert Counter(user_of(run) for run, _ in paid) == {f"user{n}": bank.CAP // bank.AMOUNT for n in range(USERS)}
    streams = runs.verify()
    assert len(streams) == RUNS + USERS and not any(each.problem for each in streams)
    assert storm.doubts >= 4 and "LeaseLost" in workers.said, "the faults hit nothing"
    assert servers.PASSWORD not in workers.said


def recorded_payments(runs, run_id):
    entries = [entry.event for entry in runs.events(run_id)]
    asked = {event.id: event.args["n"] for event in entries if isinstance(event, events.Proposed)}
    return [asked[event.id] for event in entries if isinstance(event, events.Returned) and event.result.ok]
