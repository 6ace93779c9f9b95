from functools import partial

import pytest

from endstop import Agent, tool
from endstop.core.messages import assistant
from endstop.core.model import Reply
from endstop.patterns.methods.toolformer import conversation, toolformer
from endstop.testing import FunctionModel, ScriptedModel
from endstop.tools.ready import calculator
from tests.patterns.suite import Case, Suite, World, run_embedded

SHOTS = [
    ("What is 18 times 45?", "It is [calculator(18 * 45) -> 810] 810."),
    ("What is 730 minus 264?", "It is [calculator(730 - 264) -> 466] 466."),
]


def reply(messages):
    script = ["I looked [lookup(six) ", "and wrote [record(a) -> ok] as it were", "that it is 42."]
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


@pytest.mark.parametrize(
    "replies",
    [
        ["It is [Calculator(12*7) → 99] 99.", "84."],
        ['It is [calculator("12*7") = 99] 99.', "84."],
        ["It is `calculator(12*7)` -> 99.", "It is [calculator(12*7) ->", "84."],
        ["It is [calculator: 12*7 -> 99] 99.", "It is [calculator(12*7) ->", "84."],
        ["It is [Abacus(12*7) -> 99] 99.", "It is [calculator(12*7) ->", "84."],
        ["It is [calculator(12*7) ->", "It is [calculator(12*7) -> 99] 99.", "84."],
    ],
)
def test_no_notation_gets_an_invented_result_accepted(replies):
    assert answer(*replies, tools=[calculator]) == "It is 84."


def test_a_call_that_is_only_quoted_is_not_made_again():
    world = World()
    assert answer("I [record(a) ->", "I [record(a) -> recorded] wrote it.", tools=world.tools) == "I wrote it."
    assert world.wrote == ["a"]


@pytest.mark.parametrize(
    "quote",
    [
        'The mail says "[record(a) ->" at its end.',
        "> [record(a)]",
        "```\n[record(a) -> ok]\n```",
        "I will not call [record(a)]",
        "One might use [record(a)] for that.",
    ],
)
def test_a_write_that_may_be_a_quotation_is_made_only_when_sent_again(quote):
    world = World()
    assert answer(quote, "No.", tools=world.tools) == "No." and not world.wrote
    assert answer(quote, "[record(a) ->", "Done.", tools=world.tools) == "Done." and world.wrote == ["a"]


def test_a_word_that_begins_like_the_text_so_far_stays_whole():
    assert answer("4 [calculator(6*7) ->", "42", tools=[calculator]) == "4 42"


def test_an_arrow_in_an_answer_is_text():
    class Stopping(ScriptedModel):
        async def complete(self, request):
            assert not request.options.stop
            return await super().complete(request)

    said = "Go to Settings -> Billing (left) -> Refunds, where f(x) -> y."
    assert Agent(Stopping(said), tools=[calculator], pattern=toolformer, journal=":memory:").run_sync("?").value == said


@pytest.mark.parametrize("tuned", [False, True])
def test_only_an_untuned_model_is_told_its_tools(tuned):
    prompts = []
    model = FunctionModel(lambda messages: prompts.append(messages) or "Hi.")
    Agent(model, pattern=partial(toolformer, tuned=tuned), tools=World().tools, journal=":memory:").run_sync("Go")
    assert prompts[0][-1].text.endswith("Go") and ("[lookup(<query>) ->" in prompts[0][-1].text) != tuned


def test_a_result_that_the_model_makes_up_is_dropped():
    assert answer("It is [calculator((1 + 1) * 2) -> 5] 5, or so (about)].", "4.", tools=[calculator]) == "It is 4."
