from functools import partial

import pytest

from endstop import UsageError
from endstop.patterns import Expert, chain_of_thought, mrkl
from endstop.testing import call
from tests.patterns.scripting import by_words, nodes
from tests.patterns.suite import Case, Suite, World, run_embedded

ONE_CALL = call("record", text="42")


def routed(choice, calls=ONE_CALL):
    route = f'{{"choice": "{choice}"}}'
    return by_words(
        ("Which expert", route), ("was given", "42"), ("record", calls), ("final answer", "thought"), ("", "plain")
    )


class TestMrkl(Suite):
    case = Case(mrkl, routed("record"), "42", writes=("42",), offers_after=2)

    @pytest.mark.heavy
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


def test_with_no_expert_there_is_no_routing():
    assert Case(mrkl, routed("record"), None).run(tools=[])[2].usage.steps == 1


def test_names_must_differ():
    with pytest.raises(UsageError, match="names of their own"):
        Case(partial(mrkl, experts=[Expert("lookup", "", mrkl)]), str, None).run()
