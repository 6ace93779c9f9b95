"""Throughput by number of workers, on PostgreSQL and Temporal: `python benchmarks/workers.py`.

Both servers, the workers and the dispatcher run on this one Linux machine, and PostgreSQL flushes every commit. A run
is ten steps, nine of them with a write under a policy. With a slow model, slots are what is short, and each worker
adds some. With an instant one, cores are.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from endstop import Agent, parse_policy, tool
from endstop.testing import FunctionModel, call

STEPS, SLOTS = 10, 10
POLICY = """
endstop: 1
name: workers
tools:
  save:
    args: {number: int}
    require:
      cap: total(save.number) + args.number <= 1000
"""


@tool
async def save(number: int) -> str:
    """Save one record."""
    return f"{number} {'x' * 200}"


async def model(messages):
    await asyncio.sleep(float(messages[0].text))  # the task is the model's delay
    number = len(messages) // 2
    return call("save", number=number) if number < STEPS - 1 else "done"


agent = Agent(FunctionModel(model), tools=[save], policy=parse_policy(POLICY), name="bench")


def cpu_seconds(processes):
    stats = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in processes)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


async def drain(dispatcher, runs, delay):
    """Seconds from the first start to the last end."""
    journal, began = dispatcher.agents["bench"].runs.store, time.perf_counter()
    goal = journal.counts().get("done", 0) + runs
    for _ in range(0, runs, SLOTS):
        await asyncio.gather(*(dispatcher.start("bench", str(delay)) for _ in range(SLOTS)))
    async with asyncio.timeout(600):
        while journal.counts().get("done", 0) < goal:
            await asyncio.sleep(0.05)
    return time.perf_counter() - began


async def measure(workers, url, address, options):
    from endstop.runtime.temporal import Dispatcher

    dispatcher, processes = Dispatcher([replace(agent, journal=url)], address=address), []
    print("| Workers | Model | Runs a second | Steps a second | Workers' CPU for a step |\n|---|---|---|---|---|")
    for count in sorted(options.workers):
        processes += [workers.start() for _ in range(count - len(processes))]
        workers.wait_until_ready()
        await drain(dispatcher, SLOTS * count, 0)  # warms them up
        for delay in (0.2, 0):
            runs, before = SLOTS * count * options.rounds, cpu_seconds(processes)
            rate = runs / await drain(dispatcher, runs, delay)
            cpu = (cpu_seconds(processes) - before) / (runs * STEPS)
            speed = f"{delay * 1000:.0f} ms" if delay else "instant"
            print(f"| {count} | {speed} | {rate:.1f} | {rate * STEPS:.0f} | {cpu * 1000:.1f} ms |", flush=True)


def main():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tests import servers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rounds", type=int, default=4, help="runs for each slot")
    options, named = parser.parse_args(), f"{Path(__file__).resolve()}:agent"
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f} at the start.\n")
    try:
        with servers.postgres(fsync=True) as postgres, servers.temporal() as temporal:
            url, address = postgres.new_database(), temporal.address
            workers = servers.Workers(named, "--journal", url, "--temporal", address, "--slots", SLOTS)
            with tempfile.TemporaryDirectory() as folder, chdir(folder), workers:
                asyncio.run(measure(workers, url, address, options))
    except servers.Absent as absent:
        sys.exit(f"Cannot measure: {absent}.")


if __name__ == "__main__":
    main()
