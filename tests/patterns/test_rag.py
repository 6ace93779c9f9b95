import json
from functools import partial

import pytest

from endstop import Guard, Verdict
from endstop.memory import Memory
from endstop.patterns import rag
from endstop.testing import FunctionModel
from tests.patterns.scripting import by_words, listening, nodes
from tests.patterns.suite import Case, Suite, run_embedded

TASK = "At what pressure is the boiler unsafe?"


def manual(**options):
    memory = Memory(":memory:", embedder=None)
    memory.add("The boiler is unsafe above\n30.5 bar.", source="manual.md")
    memory.add("Lunch is served at noon.", source="canteen.md")
    return partial(rag, memory=memory, **options)


def citing(quote, passage=1, answer="30.5"):
    return json.dumps({"citations": [{"passage": passage, "quote": quote}], "answer": answer})


def outcome_of(reply, task=TASK, **options):
    return Case(manual(**options), reply, None, task).run()[2]


GOOD = citing("Unsafe above 30.5 bar")


class TestRag(Suite):
    reply = by_words(("does not say", GOOD), ("", citing("unsafe above 50 bar")))
    answer = '30.5\n\n[1] manual.md: "Unsafe above 30.5 bar"'
    case = Case(None, reply, answer, TASK, build=lambda _: {"pattern": manual()})

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(manual(), TASK, steps=2, tokens=64)


@pytest.mark.parametrize(
    "reply",
    [citing("safe above 30.5 bar"), citing("above 30"), citing("."), citing("boiler", 2), citing("boiler", 0)],
)
def test_a_citation_that_does_not_hold_never_leads_to_an_answer(reply):
    outcome = outcome_of(lambda _: reply)
    assert (outcome.why, outcome.value, outcome.usage.steps) == ("no_answer", None, 3)


def test_with_nothing_to_cite_there_is_no_answer():
    assert outcome_of(lambda _: '{"citations": [], "answer": "9"}').why == "no_answer"
    assert outcome_of(lambda _: GOOD, "Zebras?").usage.steps == 0


def test_a_judge_sends_back_what_does_not_follow():
    judge = FunctionModel(by_words(("Answer: 30.5", '{"choice": "yes"}'), ("", '{"choice": "no"}')))
    reply = by_words(("does not follow", GOOD), ("", citing("The boiler", answer="9")))
    assert outcome_of(reply, judge=judge, sources=False).value == "30.5"
    assert outcome_of(lambda _: citing("The boiler", answer="9"), judge=judge).why == "no_answer"


def test_a_typed_answer_keeps_its_citations_in_the_journal():
    reply, prompts = listening(lambda _: GOOD)
    _, agent, outcome = Case(manual(), reply, None, TASK).run(output=float)
    passage, answer = nodes(agent, "rag")
    assert (outcome.value, answer.parents, passage.label) == (30.5, (passage.id,), "manual.md")
    assert "Lunch" not in prompts[0][-1].text


def test_an_answer_that_a_guard_refuses_is_cited_and_checked_again():
    class NoGuesses(Guard):
        async def on_output(self, run, answer):
            return Verdict("deny", "Do not guess.") if "perhaps" in answer else None

    reply = by_words(
        ("Do not guess", 'Nine. [1] manual.md: "nine"'), ("JSON alone", GOOD), ("", citing("bar", 1, "perhaps"))
    )
    assert Case(manual(sources=False), reply, None, TASK).run(guards=[NoGuesses()])[2].value == "30.5"
