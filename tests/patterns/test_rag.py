import json
from functools import partial

import pytest

from endstop import Guard, UsageError, Verdict
from endstop.memory import Memory
from endstop.patterns import CrossEncoder, rag
from endstop.patterns.quotations import is_quoted
from endstop.testing import FunctionModel
from tests.patterns.helpers import by_words, listening, nodes
from tests.patterns.suite import RUN, Case, Suite, run_embedded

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


@pytest.mark.parametrize(
    ("passage", "quote", "holds"),
    [
        ("Send it back in **30 days**, by post.", "Send it back in 30 days.", True),
        ("We don\u2019t take \u201cgift\u201d cards \u2014 ever.", 'We don\'t take "gift" cards - ever', True),
        ("Use the [portal](https://x.example) or `curl`.", "Use the portal or curl", True),
        ("## Fees\n- Post: free\n- Courier: 5", "Post: free Courier: 5", True),
        ("| Plan | Seats |\n|---|---|\n| Pro | 10 |", "Pro 10", True),
        ("Cut 2*3*4 boards.", "Cut 234 boards", False),
        ("We do not take cards.", "We do ... take cards", False),
        ("You can\u2019t return it.", "You can", False),
        ("No, refunds are given.", "No refunds are given", False),
    ],
)
def test_a_quotation_may_differ_only_in_how_it_is_set(passage, quote, holds):
    assert is_quoted(quote, passage) is holds


def test_a_follow_up_finds_what_the_last_exchange_was_about_and_a_new_question_its_own():
    def reply(messages):
        first = json.loads(messages[-1].text.splitlines()[1])
        return citing(first["text"], answer=first["source"])

    agent = Case(manual(sources=False), reply, None, TASK).run()[1]
    assert [agent.send_sync(RUN, text).value for text in ("And why?", "When is lunch?")] == ["manual.md", "canteen.md"]


def test_passages_are_shown_in_the_rerankers_order_and_a_replay_scores_nothing():
    scored = []

    def shortest(query, texts):
        scored.append(query)
        return [-len(text) for text in texts]

    case = Case(manual(k=1, rerank=shortest), lambda _: citing("at noon"), None, "Is the boiler unsafe at lunch?")
    _, agent, outcome = case.run()
    assert "canteen.md" in outcome.value and agent.replay_sync(RUN) == outcome and scored == [case.task]
    with pytest.raises(UsageError, match="one number for each"):
        outcome_of(str, rerank=lambda query, texts: [])


@pytest.mark.heavy
def test_the_cross_encoder_scores_as_transformers_does():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    query, encoder = "How many people live in Berlin?", CrossEncoder()
    texts = ["Berlin has 3.5 million inhabitants.", "Many people live for Berlin's museums. " * 99, "Zürich ☃"]
    pairs = AutoTokenizer.from_pretrained(encoder.source)([query] * 3, texts, padding=True, truncation=True)
    oracle = AutoModelForSequenceClassification.from_pretrained(encoder.source)
    expected = oracle(**pairs.convert_to_tensors("pt")).logits[:, 0].tolist()
    assert encoder(query, texts) == pytest.approx(expected, abs=0.02) and max(expected) == expected[0]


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
