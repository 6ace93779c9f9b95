"""Sorts digits by Graph of Thoughts or by Tree of Thoughts, as Besta et al. (2024) do.

python -m examples.search.sorting --model openai:NAME --length 32 --pattern graph
"""

import argparse
import random
import re
from collections import Counter
from functools import partial
from itertools import pairwise

from endstop import Agent, Budget
from endstop.patterns import Control, graph_of_thoughts, tree_of_thoughts
from examples.search.report import report

CHUNK = 16
ALONE = "Reply with the sorted list alone."
GRAPH_PROMPTS = {
    "generate": "Sort these digits.\n{problem}\n\n" + ALONE,
    "aggregate": "Merge the sorted solutions below into one list.\n{thoughts}\n\n" + ALONE,
    "refine": "Sort these digits.\n{problem}\n\nThis attempt has errors: {thought}\n" + ALONE,
}
TREE_PROMPTS = {"sample": "Sort these digits.\n{task}\n\nYour last attempt, if any, had errors: {thought}\n" + ALONE}


def digits(text):
    return [int(each) for each in re.findall(r"\d", text)]


def errors(unsorted, attempt):
    """The paper's measure: neighbours out of order, plus digits too many or too few."""
    wanted, got = Counter(unsorted), Counter(attempt)
    return sum(a > b for a, b in pairwise(attempt)) + (wanted - got).total() + (got - wanted).total()


def check(run, task, thought):
    unsorted = digits(thought.problem)
    return max(0, 1 - errors(unsorted, digits(thought.text)) / len(unsorted))


def chunks(task):
    whole = digits(task)
    return [str(whole[at : at + CHUNK]) for at in range(0, len(whole), CHUNK)]


graph = partial(graph_of_thoughts, split=chunks, samples=3, score=check, prompts=GRAPH_PROMPTS)


async def as_published(graph):
    """The paper's own schedule: the best of 5 sorts and of 10 merges, with 5 repairs of a merge and 10 of the last."""

    async def solve(parts, problem, repairs):
        if len(parts) == 1:
            return (await graph.score(await graph.generate(problem, samples=5)))[0]
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        solved = await graph.run.gather(*(solve(half, "\n".join(half), 5) for half in halves))
        merged = await graph.score(await graph.aggregate(problem, solved, samples=10))
        return (await graph.refine(merged[:1], attempts=repairs))[0]

    await solve(chunks(graph.task), graph.task, 10)


published = partial(graph_of_thoughts, plan=as_published, score=check, prompts=GRAPH_PROMPTS)


def tree(calls, branching=10):
    """Each level makes `branching` attempts to improve on the best of the level before, until `calls` are spent."""
    return partial(
        tree_of_thoughts,
        depth=max(1, calls // branching),
        branching=calls,  # the controller narrows this, so that each level has an even share
        beam=1,
        revise=True,
        answer_in=str,
        score=check,
        prompts=TREE_PROMPTS,
        control=Control(budget=Budget(steps=calls + 1)),  # the controller keeps one call back, which is not needed here
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    parser.add_argument("--pattern", choices=["graph", "tree"], default="graph")
    parser.add_argument("--length", type=int, choices=[16, 32, 64, 128], default=32)
    parser.add_argument("--steps", type=int, default=20, help="the most model calls")
    options = parser.parse_args()
    pattern = graph if options.pattern == "graph" else tree(options.steps)
    agent = Agent(options.model, pattern=pattern, budget=Budget(steps=options.steps))
    report(agent, agent.run_sync(str(random.Random(0).choices(range(10), k=options.length))))
