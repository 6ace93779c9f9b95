import json
from functools import partial

import pytest

from endstop import UsageError
from endstop.patterns import self_ask
from tests.patterns.helpers import by_words, listening, nodes
from tests.patterns.suite import Case, Suite, run_embedded


def move(kind, text):
    return json.dumps({"working": "Hm.", "final_answer": None, "follow_up": None, kind: text})


reply = by_words(
    ("Answer only this", "a number"),
    ("Follow up: seven?", move("final_answer", 42)),
    ("Follow up: six?", "**Follow-up:** seven?\nIntermediate answer: made up\nSo the final answer is: 1"),
    ("", move("follow_up", "six?")),
)
searching = partial(self_ask, search="lookup")


class TestWithSearch(Suite):
    case = Case(searching, reply, "42", offers_after=1)


class TestAlone(Suite):
    case = Case(self_ask, reply, 42, build=lambda _: {"output": int}, offers_after=2)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(partial(self_ask, follow_ups=1), "Which language is spoken in Paris?", steps=3, tokens=24)


def test_the_tool_answers_each_follow_up_and_the_models_own_guess_is_dropped():
    script, prompts = listening(reply)
    world, agent, _ = Case(searching, script, "42").run()
    assert world.read == ["six?", "seven?"] == [node.label for node in nodes(agent, "self_ask")[1:]]
    assert "Intermediate answer: fact about seven?\n" in prompts[-1][-1].text


@pytest.mark.parametrize(("second", "read"), [("why?", ["why?"]), ("how?", ["why?", "how?"])])
def test_past_its_follow_ups_or_at_a_repeated_one_it_must_answer(second, read):
    script = by_words(("Give the final", "42"), ("why?", move("follow_up", second)), ("", "Follow up: why?"))
    world, _, outcome = Case(partial(searching, follow_ups=2), script, None).run()
    assert (outcome.value, world.read) == ("42", read)


def test_a_follow_up_is_answered_in_the_light_of_the_question():
    script, prompts = listening(reply)
    Case(self_ask, script, None).run()
    assert "What is 6 times 7?" in prompts[1][-1].text and prompts[1][-1].text.endswith("six?")


def test_a_bold_answer_comes_without_its_marks():
    assert Case(self_ask, lambda _: "So the final answer is: **42**", None).run()[2].value == "42"


def test_an_unknown_search_tool_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'lookup'"):
        Case(partial(self_ask, search="lookp"), reply, None).run()
