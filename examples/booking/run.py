"""Runs, classifies and checks three controllers for one flight-booking task.

    python -m examples.booking.run --runs 200 --journal-dir runs
    python -m examples.booking.run --model local --runs 1 --watch

Without --model, a seeded script stands in for one. The example answers for the traveller.
"""

import argparse
import asyncio
import random
import tempfile
from collections import Counter
from pathlib import Path

from endstop.cli import Timeline
from endstop.proof import check
from endstop.sizing import classify
from examples.booking.airline import TASK, Airline
from examples.booking.controllers import NAMES, build
from examples.booking.scripted import Fallible

PROPERTY = "never-books-without-confirmation"


async def run_many(name, journal, runs, *, model=None, seed=0, watch=False):
    """The agent, and how its runs ended. They run one at a time, so that a seed always gives the same ones."""
    airline = Airline(random.Random(f"airline {seed}"), trouble=0.15)
    agent, endings = build(name, model or Fallible(seed), journal, airline), Counter()
    for _ in range(runs):
        outcome = await agent.run(TASK, on_event=Timeline() if watch else None)
        endings["booked" if outcome.run_id in airline.booked else f"no booking ({outcome.why})"] += 1
    return agent, endings


def main(options, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.only or NAMES:
        work = run_many(
            name, folder / f"{name}.db", options.runs, model=options.model, seed=options.seed, watch=options.watch
        )
        agent, endings = asyncio.run(work)
        found = classify(agent)
        print(name)
        print("  runs: ", ", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
        print("  class:", found.kind, *(f"[{each.name}]" for each in found.deciding))
        print("  check:", PROPERTY, "is", check(agent.policy, findings=False).properties[PROPERTY].verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="such as local or openai:NAME")
    parser.add_argument("--runs", type=int, default=20, help="for each controller")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=NAMES, action="append", help="this controller alone")
    parser.add_argument("--journal-dir", type=Path, help="keep the runs here, in NAME.db for each controller")
    parser.add_argument("--watch", action="store_true", help="show each call")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given, given.journal_dir or Path(scratch))
