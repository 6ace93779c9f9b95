from functools import partial

import pytest

from endstop import Agent, tool
from endstop.core.messages import assistant
from endstop.core.model import Reply
from endstop.patterns.toolformer import conversation, toolformer
from endstop.testing import ScriptedModel
from endstop.tools.ready import calculator
from tests.patterns.suite import Case, Suite, World, run_embedded

SHOTS = [
    ("What is 18 times 45?", "It is [calculator(18 * 45) -> 810] 810."),
    ("What is 730 minus 264?", "It is [calculator(730 - 264) -> 466] 466."),
]


def reply(messages):
    script = ["I looked [lookup(six) ", "and wrote [record(a)] as it were", "that it is 42."]
    return script[min(2, sum(message.role == "assistant" for message in messages))]


class TestToolformer(Suite):
    case = Case(toolformer, reply, "I looked and wrote that it is 42.", writes=("a",), offers_after=1)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        assert (
            "1702"
            in run_embedded(partial(toolformer, examples=SHOTS), "What is 37 times 46?", tools=[calculator]).value
        )


def answer(*replies, tools):
    return Agent(ScriptedModel(*replies), tools=tools, pattern=toolformer, journal=":memory:").run_sync("Go").value


def test_a_text_becomes_turns_that_end_at_each_arrow():
    said = [message.text for message in conversation("Q", "A [f((1 + 2) * 3) -> 9] 9, [g() -> x] b.")]
    assert said == ["Q", "A [f((1 + 2) * 3) ->", "9]", "9, [g() ->", "x]", "b."]


def test_a_tool_with_several_arguments_takes_json():
    added = []

    @tool(effect="read")
    def add(a: int, b: int):
        added.append(a + b)

    assert answer("[add(1, 2)", "[add([1])", '[add({"a": 1, "b": 2})', "3", tools=[add]) == "3" and added == [3]


def test_a_cut_or_open_call_is_never_made_and_brackets_are_text():
    world, cut = World(), Reply(assistant("[record(25)"), problem="Your reply was cut.")
    assert answer(cut, "[record(25", "See [note(1)].", tools=world.tools) == "See [note(1)]." and not world.wrote


def test_a_result_that_the_model_makes_up_is_dropped():
    assert answer("It is [calculator((1 + 1) * 2) -> 5] 5, or so (about)].", "4.", tools=[calculator]) == "It is 4."
