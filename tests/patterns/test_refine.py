from functools import partial

import pytest

from endstop.patterns import chain_of_thought, self_consistency, self_refine
from tests.patterns.helpers import by_words, listening, nodes
from tests.patterns.suite import Case, Suite, run_embedded

reply = by_words(
    ("Answer: 40", '{"feedback": "Too low.", "needs_change": true}'),
    ("Answer: 41", '{"feedback": "One more.", "needs_change": true}'),
    ("Answer: 42", '{"feedback": "Right.", "needs_change": false}'),
    ("Too low.", "41"),
    ("One more.", "42"),
    ("", "40"),
)


class TestSelfRefine(Suite):
    case = Case(self_refine, reply, "42", offers_after=1)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        assert run_embedded(partial(self_refine, rounds=1), "What is the capital of France?", steps=3).value


class TestThreePatternsNested(Suite):
    voted = partial(self_consistency, pattern=chain_of_thought, samples=2)
    case = Case(partial(self_refine, pattern=voted), reply, 42, build=lambda _: {"output": int}, offers_after=2)


def test_a_revision_sees_every_earlier_draft_and_the_chain_is_recorded():
    script, prompts = listening(reply)
    agent = Case(self_refine, script, "42").run()[1]
    assert [each.text for each in prompts[4] if each.role == "assistant"] == ["40", "41"]
    drafts = [(node.label, node.status) for node in nodes(agent, "self_refine")]
    assert drafts == [("40", "revised"), ("41", "revised"), ("42", "chosen")]


def test_it_ends_after_its_rounds_or_when_nothing_changes():
    assert Case(partial(self_refine, rounds=1), reply, None).run()[2].value == "41"
    stuck = by_words(("Answer:", '{"feedback": "No.", "needs_change": true}'), ("", "40"))
    assert Case(self_refine, stuck, None).run()[2].usage.steps == 3
