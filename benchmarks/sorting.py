"""Graph of Thoughts against Tree of Thoughts on lists of digits, at equal model calls, with a stand-in model.

    python -m benchmarks.sorting sorting_128.csv

The file is the one of Besta et al. (2024), in spcl/graph-of-thoughts. Without one, 65 lists are generated.

In the stand-in's reply of n digits, each is dropped, doubled or changed with a chance of n/1000. The built-in
schedule has 3 samples and 1 repair; `--published` has the paper's 5 sorts, 10 merges and 5 or 10 repairs. Unlike in
the paper, code splits the list, and repairs are made in turn and stop at a flawless list.
"""

import argparse
import csv
import random
import re
import statistics
from pathlib import Path

from endstop import Agent, Budget
from endstop.testing import FunctionModel
from examples.search.sorting import digits, errors, graph, published, tree


def stand_in(rate, seed):
    """Sorts and merges alike: each of n digits is dropped, doubled or changed with a chance of `rate` times n."""
    chance = random.Random(seed)

    async def reply(messages):
        text = messages[-1].text
        given = " ".join(re.findall(r"Solution: (.*)", text)) if text.startswith("Merge") else text.split("\n\n")[0]
        right, said = sorted(digits(given)), []
        for digit in right:
            slipped = chance.random() < rate * len(right)
            said += chance.choice([[], [digit, digit], [chance.randrange(10)]]) if slipped else [digit]
        return str(said)

    return FunctionModel(reply)


def measure(pattern, unsorted, rate, seed):
    """Errors, calls and tokens."""
    agent = Agent(stand_in(rate, seed), pattern=pattern, budget=Budget(steps=None), journal=":memory:")
    outcome = agent.run_sync(str(unsorted))
    return errors(unsorted, digits(outcome.value)), outcome.usage.steps, outcome.usage.tokens


def compare(lists, rate, graph=graph):
    """By method, a row for each list. Each tree is given as many calls as the graph took on that list."""
    rows = {"Graph of Thoughts": [], "Tree of Thoughts": [], "One call": []}
    for seed, unsorted in enumerate(lists):
        rows["Graph of Thoughts"].append(by_graph := measure(graph, unsorted, rate, seed))
        rows["Tree of Thoughts"].append(measure(tree(by_graph[1]), unsorted, rate, seed))
        rows["One call"].append(measure(tree(1), unsorted, rate, seed))
    return rows


def read_lists(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [digits(row["Unsorted"]) for row in csv.DictReader(file)]


def spread(values):
    return f"{statistics.mean(values):.1f} ± {1.96 * statistics.stdev(values) / len(values) ** 0.5:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", help="a CSV file with a column Unsorted")
    parser.add_argument("--rate", type=float, default=0.001, help="a digit's chance of error, for each digit of length")
    parser.add_argument("--published", action="store_true", help="give the graph the paper's numbers of attempts")
    options = parser.parse_args()
    generated = [random.Random(f"list {at}").choices(range(10), k=128) for at in range(65)]
    lists = read_lists(options.file) if options.file else generated
    rows = compare(lists, options.rate, published if options.published else graph)
    print("| Method | Errors in a list, with a 95% interval | Calls | Estimated tokens |\n|---|---|---|---|")
    for name, results in rows.items():
        wrong, calls, tokens = zip(*results, strict=True)
        print(f"| {name} | {spread(wrong)} | {statistics.mean(calls):.1f} | {statistics.mean(tokens):,.0f} |")
    gaps = [a[0] - b[0] for a, b in zip(rows["Graph of Thoughts"], rows["Tree of Thoughts"], strict=True)]
    better, worse = sum(gap < 0 for gap in gaps), sum(gap > 0 for gap in gaps)
    print(
        f"\nThe graph less the tree: {spread(gaps)} errors. Of {len(gaps)} lists, it wins {better} and loses {worse}."
    )
