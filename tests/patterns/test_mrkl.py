import json
from functools import partial

import pytest

from endstop import UsageError
from endstop.patterns import Expert, chain_of_thought, mrkl
from endstop.testing import call
from tests.patterns.helpers import by_words, listening, nodes
from tests.patterns.suite import Case, Suite, World, run_embedded
from tests.support import policy

ONE_CALL = call("record", text="42")


def route(*experts):
    return json.dumps({"subtasks": [{"task": f"Part {n}.", "expert": name} for n, name in enumerate(experts, 1)]})


def routed(choice, calls=ONE_CALL):
    rules = ("was given", "42"), ("record", calls), ("final answer", "thought"), ("", "plain")
    return by_words(("sub-tasks", route(choice)), *rules)


def joined(*experts):
    """Each part uses what the one before it gave."""
    return by_words(
        ("sub-tasks", route(*experts)),
        ("Experts did its parts", "42"),
        ("Call lookup", call("lookup", query="six")),
        ("Call record", call("record", text="a fact")),
        ("fact about six", "a fact"),
    )


class TestSeveralExperts(Suite):
    case = Case(mrkl, joined("lookup", "general", "record"), "42", writes=("a fact",), offers_after=2)


class TestMrkl(Suite):
    case = Case(mrkl, routed("record"), "42", writes=("42",), offers_after=2)

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(mrkl, "Look up the height of Everest.", steps=3, tools=World().tools)


@pytest.mark.parametrize(("choice", "answer"), [("maths", "thought"), ("general", "plain")])
def test_a_pattern_can_be_the_expert(choice, answer):
    pattern = partial(mrkl, experts=[Expert("maths", "Sums.", chain_of_thought)])
    world, agent, outcome = Case(pattern, routed(choice), None).run()
    assert (outcome.value, nodes(agent, "mrkl")[1].label, world.wrote) == (answer, choice, [])


@pytest.mark.parametrize("calls", [call("lookup", query="x"), [ONE_CALL, ONE_CALL], "I did it."])
def test_nothing_but_one_call_of_the_chosen_tool_runs(calls):
    world, _, outcome = Case(mrkl, routed("record", calls), None).run()
    assert (outcome.why, world.read, world.wrote) == ("no_answer", [], [])


def test_every_result_reaches_the_join_and_a_write_is_made_once():
    script, prompts = listening(joined("lookup", "record", "record"))
    world, _, _ = Case(mrkl, script, None).run()
    assert world.wrote == ["a fact"] and all(each in prompts[-1][-1].text for each in ("fact about six", "recorded"))


def test_no_part_runs_after_one_fails():
    closed = policy("others: allow\ntools: {lookup: {effect: read, require: {closed: 'False'}}}")
    world, agent, _ = Case(mrkl, joined("lookup", "record"), None).run(policy=closed)
    assert [node.status for node in nodes(agent, "mrkl")[1:]] == ["failed", "skipped"] and not world.wrote


@pytest.mark.parametrize("experts", [[], ["record"] * 5, ["nobody"]])
def test_a_route_that_cannot_be_followed_is_asked_for_again(experts):
    world, _, outcome = Case(mrkl, lambda _: route(*experts), None).run()
    assert (outcome.why, outcome.usage.steps, world.wrote) == ("no_answer", 3, [])


def test_with_no_expert_there_is_no_routing():
    assert Case(mrkl, routed("record"), None).run(tools=[])[2].usage.steps == 1


def test_names_must_differ():
    with pytest.raises(UsageError, match="names of their own"):
        Case(partial(mrkl, experts=[Expert("lookup", "", mrkl)]), str, None).run()
