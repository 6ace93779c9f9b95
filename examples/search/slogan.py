"""Reflexion writes a slogan under rules that code checks, and learns from each miss.

python -m examples.search.slogan --model openai:NAME
"""

import argparse
from functools import partial

from endstop import Agent
from endstop.patterns import reflexion
from examples.search.report import report

TASK = 'Write a slogan for a bakery. Use the word "warm", and at most six words. Reply with the slogan alone.'


def check(run, task, slogan):
    faults = [] if "warm" in slogan.lower() else ['It lacks the word "warm".']
    faults += [f"It has {count} words, and the most is six."] if (count := len(slogan.split())) > 6 else []
    return 1 - len(faults) / 2, " ".join(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    agent = Agent(parser.parse_args().model, pattern=partial(reflexion, evaluate=check))
    report(agent, agent.run_sync(TASK))
