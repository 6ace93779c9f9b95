"""Drives the runtime with seeded sequences of calls, decisions and faults: `python -m tests.faults.simulation`.

Exits with 1 if the bank sees a payment that it should not, something finished is lost, or a run cannot go on.

Two owners work on three runs in one SQLite journal, through one interface (a door). They share a process, and a death
is a store that takes no more commits. A step orders or repeats a payment, decides one, lets an hour pass, empties a
cache, restarts or kills an owner, or reads the journal. A try may be declined, be busy, hang, lose its answer, crash
or be cancelled. Each try must have a matching admission, the values that were asked for, an approval in force, and no
cancellation or deadline behind it. `--steps` prints a sequence that fails.
"""

import argparse
import asyncio
import logging
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from importlib import import_module

from tests.faults.simulation.interfaces import CAPS
from tests.faults.simulation.world import Clock, Outsider, World

# Each door's module and class, and its weight. A sequence through a server or a framework takes ten times as long.
DOORS = {
    "agent": ("interfaces", "AgentDoor", 40),
    "gate": ("interfaces", "GateDoor", 50),
    "http": ("services", "HttpDoor", 3),
    "proxy": ("services", "ProxyDoor", 3),
    "langchain": ("adapters", "LangChainDoor", 1),
    "pydantic-ai": ("adapters", "PydanticAIDoor", 1),
    "openai-agents": ("adapters", "OpenAIAgentsDoor", 1),
}
MEMORY = "/dev/shm" if os.path.isdir("/dev/shm") else None  # the power is never cut, so no flush need wait for a disk


def simulate(seeds, doors=DOORS, caps=CAPS, steps=20):
    """Yields each sequence's seed and its `World`, once that has played."""
    kinds = {getattr(import_module(f"{__package__}.{DOORS[it][0]}"), DOORS[it][1]): DOORS[it][2] for it in doors}
    outsider, clock = Outsider(), Clock()
    with outsider.process, clock.patch, warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            with tempfile.TemporaryDirectory(prefix="endstop-simulation-", dir=MEMORY) as folder:
                world = World(seed, kinds, list(caps), os.path.join(folder, "runs.db"), clock, outsider)
                asyncio.run(world.play(steps))
            yield seed, world


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doors", nargs="*", help=f"some of {', '.join(DOORS)}; by default, all")
    parser.add_argument("--size", type=int, default=10_000, help="how many sequences")
    parser.add_argument("--seed", type=int, default=0, help="that of the first sequence")
    parser.add_argument("--cap", choices=CAPS, help="how the policy keeps a customer's cap; by default, either way")
    parser.add_argument("--steps", action="store_true", help="print the steps of each sequence that fails")
    options, found, tally = parser.parse_args(), {}, Counter()
    logging.disable()
    seeds = range(options.seed, options.seed + options.size)
    for seed, world in simulate(seeds, options.doors or DOORS, [options.cap] if options.cap else CAPS):
        tally.update(world.tally)
        tally.update(kind.__name__ for kind in world.kinds)
        for fault in world.bank.faults[:1]:
            found.setdefault(fault.partition(":")[0], []).append(seed)
            if options.steps:
                print(f"Seed {seed}:", *world.history, fault, sep="\n  ")
                traceback.print_exception(world.error) if world.error else None
    print(", ".join(f"{count} {name}" for name, count in tally.most_common()))
    for fault, failed in found.items():
        print(f"{fault}: {len(failed)} sequences, such as --seed {' and '.join(map(str, failed[:3]))}")
    print(f"{len(seeds)} sequences, {sum(map(len, found.values()))} failed")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
