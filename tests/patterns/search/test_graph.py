from functools import partial

import pytest

from benchmarks.sorting import compare, read_lists, stand_in
from endstop import Agent, Budget, UsageError, Why
from endstop.patterns.search import graph_of_thoughts
from examples.search import sorting
from tests.patterns.helpers import verdict
from tests.patterns.search.puzzles import COUNTED, COUNTING, GREEDY, TEXT, asks, counter, section, solve, tally
from tests.patterns.suite import Case, Suite, run_embedded


def check(run, task, thought):
    return thought.text == tally(thought.problem), "Count again."


checked = partial(graph_of_thoughts, score=check, samples=1)


def finder(messages):
    """Finds the longest word, under the same prompts."""
    problem = section(messages, "Problem to solve now:")
    if asks(messages, "Split this"):
        return '{"parts": ["ox heron", "nightjar wren"]}'
    if asks(messages, "Is it correct?"):
        return verdict("sure")
    said = [line[10:] for line in messages[-1].text.splitlines() if line.startswith("Solution: ")]
    return max(said or problem.split(), key=len)


class TestBare(Suite):
    case = Case(graph_of_thoughts, finder, "nightjar", offers_after=3)

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        pattern = partial(graph_of_thoughts, parts=2, samples=1, refinements=0, control=GREEDY)
        assert run_embedded(pattern, "Name the capitals of France and of Italy.", steps=8).value


@pytest.mark.heavy
class TestCached(Suite):
    case = Case(
        None,
        counter,
        COUNTED,
        task=COUNTING,
        build=lambda world: {"pattern": partial(checked, parts=2, cache={})},
        offers_after=2,
    )


def test_the_bare_pattern_solves_two_unrelated_tasks_within_the_default_budget():
    assert solve(graph_of_thoughts, finder, "Which is longest: ox heron nightjar wren?", 50)[0].value == "nightjar"
    assert solve(graph_of_thoughts, counter, COUNTING, 50)[0].value == COUNTED


def test_only_the_flawed_part_is_refined_and_the_answer_cites_its_subgraph():
    outcome, nodes = solve(checked, counter, COUNTING)
    (refined,) = [node for node in nodes.values() if node.data.get("operation") == "refine"]
    assert nodes[refined.parents[0]].label == "red=1" and refined.status == "verified"
    assert [len(node.parents) for node in nodes.values() if node.data.get("operation") == "aggregate"] == [2, 2, 2]
    assert outcome.value.verified and refined.id in [each.id for each in outcome.value.thought.sources]


def test_a_verified_subgraph_is_reused_and_a_wrong_one_is_not():
    pattern = partial(checked, cache=(cache := {}), split=lambda task: task.split(", "))
    assert solve(pattern, counter, ", ".join(TEXT))[0].usage.steps == 8 and "red=1" in cache.values()
    assert len(cache) == 7 and solve(pattern, counter, ", ".join(TEXT))[0].usage.steps == 0
    other = solve(pattern, counter, ", ".join([*TEXT[:2], "green", "blue"]))[0]
    assert (other.value, other.usage.steps) == ("blue=4 green=2 red=2", 4)
    cache.update(dict.fromkeys(cache, "red=99"))
    assert solve(pattern, counter, ", ".join(TEXT))[0].value == COUNTED


def test_a_dry_run_and_a_model_s_approval_fill_no_cache():
    cache = {}
    solve(partial(checked, cache=cache), counter, COUNTING, mode="dry_run")
    solve(partial(graph_of_thoughts, score=lambda *_: None, cache=cache), counter, COUNTING)
    assert not cache
    with pytest.raises(UsageError, match="verified"):
        solve(partial(graph_of_thoughts, cache=cache), counter)


def test_a_plan_builds_any_graph():
    async def all_at_once(graph):
        parts = await graph.run.gather(*map(graph.generate, TEXT))
        await graph.score(
            await graph.aggregate(graph.task, await graph.refine([each for (each,) in parts], attempts=2))
        )

    outcome, nodes = solve(partial(checked, plan=all_at_once), counter, COUNTING)
    assert outcome.value == COUNTED and len(nodes[outcome.value.thought.id].parents) == 4


def test_parts_past_the_limit_are_joined_and_not_dropped():
    assert solve(partial(checked, parts=2), counter, COUNTING)[0].value == COUNTED


def test_headings_are_not_taken_for_parts():
    def reply(messages):
        if asks(messages, "Split this") and len(messages) == 1:
            return "A split:\n\n**Part 1:**\nox heron\n\n**Part 2:**\nnightjar wren"
        return finder(messages)

    nodes = solve(graph_of_thoughts, reply)[1].values()
    assert [node.label for node in nodes if node.data.get("operation") == "generate"] == ["heron", "nightjar"]


def test_a_model_that_says_nothing_gives_no_answer():
    assert solve(graph_of_thoughts, lambda messages: "")[0].why is Why.NO_ANSWER


@pytest.mark.parametrize("pattern", [sorting.graph, sorting.published, sorting.tree(10)])
def test_a_flawless_model_sorts(pattern):
    unsorted = [at * 7 % 10 for at in range(64)]
    agent = Agent(stand_in(0, 0), pattern=pattern, budget=Budget(steps=99))
    assert agent.run_sync(str(unsorted)).value == str(sorted(unsorted))


@pytest.mark.heavy
def test_the_comparison_gives_both_searches_the_same_calls(data):
    graph, tree, single = compare(read_lists(data("got-sorting") / "sorting_128.csv")[:3], 0.001).values()
    assert [calls for _, calls, _ in graph] == [calls for _, calls, _ in tree]
    assert [calls for _, calls, _ in single] == [1, 1, 1]
