"""The risk that each controller ends without a booking, which all three policies permit, from its own runs.

    python -m examples.booking.risk --runs 300
    python -m examples.booking.risk --model local --runs 20

Without --model, a seeded script stands in for one. Every run is of the one task, so the figures are for that task.
"""

import argparse
import asyncio
import tempfile
from math import ceil
from pathlib import Path

from endstop.risk import assess
from endstop.traces import read_traces
from examples.booking.controllers import NAMES
from examples.booking.run import run_many

UNSAFE = "ended and not called(book)"


def risk_of(name, folder, runs, *, model=None, seed=0):
    journal = Path(folder) / f"{name}.db"
    agent, _ = asyncio.run(run_many(name, journal, runs, model=model, seed=seed))
    [found] = assess(agent.policy, read_traces(journal), UNSAFE, each_run=True)
    return found


def show(name, found):
    bound, analysis = found.bound, found.analysis
    print(name)
    print(f"  runs:     {bound.unsafe_runs} of {bound.runs} had no booking or were cut short")
    print(f"  bound:    at most {ceil(bound.upper * 1000) / 1000:.1%}, with 95% confidence")
    doubt = ", but its Markov assumption fails" if analysis.markov_test.fails else ""
    print(f"  chain:    about {analysis.states[0].risk:.1%}{doubt}")
    if nested := analysis.pushdown:
        print(
            f"  pushdown: about {nested.risk.lower:.1%} to {nested.risk.upper:.1%}, with up to {nested.deepest} frames"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="such as local or openai:NAME")
    parser.add_argument("--runs", type=int, default=300, help="for each controller")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for each in NAMES:
            show(each, risk_of(each, scratch, given.runs, model=given.model, seed=given.seed))
