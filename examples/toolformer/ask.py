"""Asks a model that calls a calculator inside its text.

python -m examples.toolformer.ask --model local                     # any model, shown four demonstrations
python -m examples.toolformer.ask --model local:FOLDER/tuned --tuned    # one that benchmarks/toolformer.py tuned
"""

import argparse
from functools import partial

from endstop import Agent, Budget, events
from endstop.cli import Timeline
from endstop.patterns import toolformer
from endstop.tools.ready import calculator
from examples.toolformer.problems import SHOTS


def build(model, *, tuned=False):
    pattern = partial(toolformer, examples=() if tuned else SHOTS, tuned=tuned)
    return Agent(model, tools=[calculator], pattern=pattern, budget=Budget(steps=4), journal=":memory:")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="A crate holds 37 jars. How many jars are in 46 crates?")
    parser.add_argument("--model", default="local")
    parser.add_argument("--tuned", action="store_true", help="give no instructions and no demonstrations")
    given = parser.parse_args()
    agent = build(given.model, tuned=given.tuned)
    outcome = agent.run_sync(given.question)
    for entry in agent.runs.events(outcome.run_id):
        if isinstance(entry.event, events.Proposed):
            Timeline().show(f"called {entry.event.tool} with {entry.event.args}")
    Timeline().show(f"{outcome.why}: {outcome.detail or outcome.value}")


if __name__ == "__main__":
    main()
