from functools import partial

import pytest

from endstop import Agent, Budget, UsageError, Why, tool
from endstop.core.note_graphs import graphs
from endstop.patterns.search import lats
from endstop.testing import FunctionModel, call
from examples.search.crates import TASK, Yard, crane
from tests.patterns.helpers import verdict
from tests.patterns.search.puzzles import GREEDY, asks, solve
from tests.patterns.suite import Case, Suite, World, run_embedded
from tests.support import policy


def learner(first, then, answer):
    """Makes the calls `first` and answers wrongly. Given a lesson, it makes the calls `then`."""

    def reply(messages):
        if asks(messages, "what to do differently"):
            return "Try the other way."
        if asks(messages, "verdict"):
            return verdict(
                "impossible" if "No idea" in messages[-1].text else "sure" if answer in messages[-1].text else "likely"
            )
        made = [(each.tool, each.args) for message in messages for each in message.calls]
        plan = then if asks(messages, "Try the other way") else first
        if missing := [each for each in plan if (each.tool, each.args) not in made]:
            return missing[0]
        return answer if plan is then else "No idea."

    return reply


researcher = learner([call("lookup", query="six")], [call("lookup", query="product")], "It is 42.")
at_once = learner(plan := [call("lookup", query="product")], plan, "It is 42.")
mover = learner(
    [call("move", source="a", target="b")],
    [call("move", source="a", target="b"), call("move", source="a", target="c")],
    "It is in bay c.",
)


class TestBare(Suite):
    case = Case(lats, at_once, "It is 42.", offers_after=3)

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        @tool(effect="read")
        def get_weather(city: str) -> str:
            """The weather in a city."""
            return "7 degrees, with rain"

        pattern = partial(lats, rollouts=1, depth=2, branching=1, control=GREEDY)
        assert run_embedded(pattern, "What's the weather in Oslo?", tools=[get_weather]).value


class Book:
    def __init__(self):
        self.lines = []

    def record(self, text):
        self.lines.append(text)
        return self.lines


@pytest.mark.heavy
class TestSimulated(Suite):
    case = Case(
        partial(lats, simulation=Book(), branching=1),
        learner([call("record", text="a")], [call("record", text="b")], "Noted."),
        "Noted.",
        offers_after=1,
    )


def test_a_failure_is_reflected_on_and_backed_up_and_each_read_is_made_once():
    world = World()
    outcome, nodes = solve(lats, researcher, tools=world.tools)
    assert world.read == ["six", "product"] and outcome.value.ending == "solved"
    assert (nodes["2"].label, nodes["2"].data["lesson"]) == ("No idea.", "Try the other way.")
    assert (nodes["0"].data["visits"], nodes["0"].data["value"]) == (2, 0.5)


def test_the_same_settings_plan_moves_in_a_yard():
    yard = Yard()
    found = solve(partial(lats, simulation=Yard()), mover, TASK, tools=[tool(yard.move)])[0].value
    assert [each.args["target"] for each in found.thought.calls] == ["b", "c"] and yard == Yard()


def test_the_example_makes_only_the_winning_moves():
    outcome = crane(FunctionModel(mover), yard := Yard()).run_sync(TASK)
    assert outcome.value.verified and yard.bays == {"a": [], "b": ["blue"], "c": ["red"]}


def test_uct_leaves_a_branch_that_looked_better_once_it_fails():
    firsts = iter(["tempting", "right"])

    def reply(messages):
        if asks(messages, "what to do differently"):
            return "Look elsewhere."
        return messages[-1].text if messages[-1].role == "tool" else call("lookup", query=next(firsts))

    def score(run, task, thought):
        return "right" in thought.text if thought.answer else 0.9 if "tempting" in thought.text else 0.6

    outcome, nodes = solve(partial(lats, score=score), reply, tools=World().tools)
    assert [node.label for node in nodes.values()][3:] == ["fact about tempting", "fact about right"]
    assert outcome.value.verified


def test_each_branch_has_its_own_copy_and_the_policy_holds_in_it():
    texts, book, world = iter("abcd"), Book(), World()
    rules = policy("""
        others: allow
        tools:
          record: {args: {text: str}, require: {once: count(record) < 1}}
    """)
    pattern = partial(lats, simulation=book, rollouts=1, depth=2, score=lambda *_: 0.5)
    nodes = solve(pattern, lambda messages: call("record", text=next(texts, "e")), tools=world.tools, policy=rules)[1]
    results = [node.label.partition(" -> ")[2] for node in nodes.values()][1:5]
    assert results[:2] == ['["a"]', '["b"]'] and all(
        each.startswith("Denied") and "once" in each for each in results[2:]
    )
    assert book.lines == world.wrote == []


def test_a_simulated_failure_is_an_observation_and_no_part_of_the_plan():
    reply = learner([call("move", source="c", target="a")], [], "Nothing to move.")
    outcome, nodes = solve(partial(lats, simulation=Yard()), reply, tools=[tool(Yard().move)])
    assert "-> Error: There is no crate" in nodes["1"].label and outcome.value.thought.calls == ()


def test_searches_in_one_run_have_their_own_graphs():
    async def twice(run, task):
        return (await run.gather(lats(run, task), lats(run, task)))[0]

    agent = Agent(FunctionModel(researcher), tools=World().tools, pattern=twice, budget=Budget(steps=99))
    outcome = agent.run_sync("What is 6 times 7?")
    assert outcome.why is Why.DONE and len(graphs(agent.runs.events(outcome.run_id))) == 2


def test_a_simulation_of_no_tool_is_refused():
    with pytest.raises(UsageError, match="lookup, record"):
        solve(partial(lats, simulation=Yard()), researcher, tools=World().tools)


def test_a_search_that_only_made_calls_still_has_its_answer_judged():
    def reply(messages):
        if asks(messages, "verdict"):
            return verdict("likely")
        return "42" if asks(messages, "Give the final answer") else call("lookup", query="six")

    assert solve(partial(lats, rollouts=1, depth=1), reply, tools=World().tools)[0].value == "42"
