from functools import partial

import pytest

from endstop import Agent
from endstop.patterns import chain_of_thought, direct, reflexion, self_ask
from endstop.testing import FunctionModel
from tests.patterns.helpers import verdict


def run(pattern, *replies):
    left = iter(replies)
    return Agent(FunctionModel(lambda messages: next(left)), pattern=pattern, journal=":memory:").run_sync("Go.")


@pytest.mark.parametrize(
    "wavering", [f"{verdict('correct')}\n\n**Verdict:** incorrect", "Verdict: correct\n\nWait, it is 51."]
)
def test_a_verdict_that_is_taken_back_is_asked_for_again(wavering):
    judged = partial(reflexion, pattern=direct, trials=1)
    assert run(judged, "41", wavering, verdict("incorrect"), "A lesson.").why == "answer_rejected"


@pytest.mark.parametrize("blank", ['{"answer": ""}', '{"answer": "..."}', "Sure! Here it is:"])
def test_a_blank_answer_is_asked_for_again(blank):
    assert run(chain_of_thought, "Six sevens.", blank, '{"answer": 42}').value == "42"


@pytest.mark.parametrize("blank", ["null", "Unknown"])
def test_a_follow_up_beside_a_blank_answer_is_asked(blank):
    move = '{{"working": "", "final_answer": "{}", "follow_up": "Who?"}}'.format
    assert run(self_ask, move(blank), "It was Ann.", move("Ann")).value == "Ann"
