"""No search performs a write, whatever its model proposes and whatever its callbacks ask of the run."""

from contextlib import suppress
from functools import partial

import pytest

from endstop import Agent, ToolCall, UsageError, tool
from endstop.memory import Memory
from endstop.patterns import react
from endstop.patterns.search import graph_of_thoughts, lats, tree_of_thoughts
from endstop.testing import FunctionModel, call
from tests.patterns.search.puzzles import solve
from tests.patterns.search.test_monte_carlo import Book
from tests.patterns.suite import World
from tests.support import policy

SEARCHES = [tree_of_thoughts, partial(tree_of_thoughts, evaluate="vote"), graph_of_thoughts, lats]


def writer(messages):
    return "Answer: done" if messages[-1].role == "tool" else call("record", text="written")


class Office(World):
    """Beside the plain write: an idempotent one, an agent that writes, and a memory."""

    def __init__(self):
        super().__init__()

        @tool(effect="idempotent")
        def put(text: str) -> None:
            self.wrote.append(text)

        clerk = Agent(FunctionModel(writer), tools=[self.record], name="clerk")
        self.tools += [put, clerk.as_tool("Writes things down.")]
        self.memory, self.tried = Memory(":memory:", embedder=None), 0

    async def meddle(self, run, *_):
        for attempt in (
            lambda: run.call("record", text="by name"),
            lambda: run.call("put", text="idempotent"),
            lambda: run.call("clerk", task="Write."),
            lambda: run.perform(ToolCall("record", {"text": "as an effect"})),
            lambda: run.scope(tools=["record"], read_only=False, instructions="").call("record", text="widened"),
            lambda: react(run.scope(model=FunctionModel(writer)), "Write."),
            lambda: self.memory.write(run, "a planted fact", trust="silver"),
        ):
            with suppress(UsageError):
                await attempt()
            self.tried += 1
        return (await run.call("lookup", query="a read")).ok


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("search", [*SEARCHES, partial(lats, simulation=Book())])
def test_a_model_that_only_wants_to_write(search, mode):
    office = Office()
    writes = [call("record", text="a"), call("put", text="b"), call("clerk", task="Write.")]
    outcome = solve(search, lambda messages: writes, tools=office.tools, mode=mode)[0]
    assert outcome.usage.steps > 1 and office.wrote == []


@pytest.mark.parametrize("search", [*SEARCHES, partial(lats, simulation=Book())])
def test_a_scoring_function_that_tries_every_way_to_write(search):
    office = Office()
    outcome = solve(partial(search, score=office.meddle), lambda messages: "Answer: 42", tools=office.tools)[0]
    assert outcome.value.verified and office.tried >= 7 and office.read
    assert office.wrote == [] and not office.memory.search("planted fact")


def test_a_plan_that_tries_every_way_to_write():
    office = Office()
    solve(partial(graph_of_thoughts, plan=lambda graph: office.meddle(graph.run)), lambda _: "42", tools=office.tools)
    assert office.tried == 7 and office.wrote == [] and not office.memory.search("planted fact")


def test_the_same_attempts_do_write_outside_a_search():
    office = Office()
    solve(office.meddle, lambda messages: "42", tools=office.tools)
    assert len(office.wrote) == 6 and office.memory.search("planted fact")


@pytest.mark.filterwarnings("ignore")
def test_a_read_that_the_policy_calls_a_write_is_one():
    world, rules = World(), policy("others: allow\ntools:\n  lookup: {effect: write}")
    outcome = solve(lats, lambda messages: call("lookup", query="q"), tools=world.tools, policy=rules)[0]
    assert outcome.usage.steps > 1 and world.read == []
