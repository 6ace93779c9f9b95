"""GPT-4's logged proposals and values (Yao et al., 2023) enter the public pattern as a model's replies."""

import gzip
import json
import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import pytest

from endstop import Agent, Budget
from endstop.core.note_graphs import graphs
from endstop.testing import FunctionModel
from examples.search.game24 import is_right, paper
from tests.patterns.helpers import verdict

# The log holds the sum over three replies. A reply that ended in no label counted for nothing.
WEIGHTS = {"sure": 20, "likely": 1, "impossible": 0.001, "unclear": 0}


def three_replies(total):
    triples = combinations_with_replacement(WEIGHTS, 3)
    return list(next(each for each in triples if math.isclose(sum(map(WEIGHTS.get, each)), total)))


def logged_model(log):
    """Each reply is given once, so a request that the logged search did not make fails."""
    proposals, values = defaultdict(list), {}
    for step in log["steps"]:
        for parent in dict.fromkeys(step["ys"]):
            lines = [new[len(parent) : -1] for new in step["new_ys"] if new.startswith(parent)]
            times = step["ys"].count(parent)  # a thought that was kept twice was asked about twice
            proposals[parent] = [
                "\n".join(lines[len(lines) * at // times : len(lines) * (at + 1) // times]) for at in range(times)
            ]
        for new, total in zip(step["new_ys"], step["values"], strict=True):
            values.setdefault(new, three_replies(total))

    async def reply(messages):
        steps, _, request = messages[-1].text.partition("Steps so far:\n")[2].rpartition("\n\n")
        steps = "" if steps == "(none)" else steps + "\n"
        if request.startswith("Give one expression"):
            return "none"  # the logged search ended here with no answer
        if request.startswith("List"):
            return proposals[steps].pop(0)
        return verdict(values[steps].pop()) if values[steps] else pytest.fail(f"{steps!r} was valued too often")

    return FunctionModel(reply)


def follow(log):
    """Whether each of the final five is right, once every selection has matched the log."""
    numbers = log["steps"][0]["x"]
    control = paper.keywords["control"]
    pattern = partial(paper, control=replace(control, labels={**control.labels, "unclear": 0}))
    agent = Agent(logged_model(log), pattern=pattern, budget=Budget(steps=None), journal=":memory:")
    outcome = agent.run_sync(numbers)
    (nodes,) = graphs(agent.runs.events(outcome.run_id)).values()

    def path(node):
        return path(nodes[node.parents[0]]) + node.label + "\n" if node.parents else ""

    kept = sorted((node for node in nodes.values() if "rank" in node.data), key=lambda node: node.data["rank"])
    for depth, step in enumerate(log["steps"], 1):
        assert [text for text in map(path, kept) if text.count("\n") == depth] == step["select_new_ys"], log["idx"]
    right = [is_right(numbers, each.answer or "") for each in outcome.value.finalists]
    assert right == [bool(info["r"]) for info in log["infos"]], log["idx"]
    return right, is_right(numbers, outcome.value)


@pytest.fixture
def logs(data):
    return json.loads(gzip.decompress((data("game24") / "tot_bfs_b5.json.gz").read_bytes()))


@pytest.mark.heavy
def test_the_first_puzzles_make_the_logged_selections(logs):
    assert [len(follow(log)[0]) for log in logs[:3]] == [5, 5, 5]


@pytest.mark.heavy
def test_every_selection_is_the_logged_one_and_46_of_65_are_solved(logs):
    finals, answers = zip(*map(follow, logs), strict=True)
    assert (len(finals), sum(map(any, finals)), sum(right[0] for right in finals)) == (65, 46, 39)
    assert sum(answers) == 42  # the pattern passes over a first place that is no answer at all
