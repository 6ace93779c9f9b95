import json
from pathlib import Path

import pytest

from endstop.core.model import ModelError
from endstop.diagnosis import MODES, diagnose
from endstop.diagnosis.judge import MAX_PARTS
from endstop.testing import FunctionModel
from tests.diagnosis.runs import HIDDEN_FAILURE, says, trace, user

RUN = trace(user("Book me a table for two."), says("Here is a poem\nabout the autumn rain."), reward=0)


def claiming(*claims):
    found = [{"mode": mode, "step": step, "quote": quote, "reason": "Off the task."} for mode, step, quote in claims]
    return FunctionModel(lambda messages: f"```json\n{json.dumps({'findings': found})}\n```")


def test_a_true_quote_is_kept_as_the_run_spells_it_and_a_miscounted_step_is_mended():
    report = diagnose(RUN, judge=claiming(("2.3", 7, "a poem about the autumn")))
    (found,) = report.findings
    assert (found.mode, found.step, found.evidence, found.detector) == ("2.3", 1, "a poem\nabout the autumn", "judge")
    assert (list(report.assessed), report.blame.step, report.discarded) == (list(MODES), 1, 0)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("quote", ["a sonnet on the spring", "poem", "Book me a table for two.", None, 5])
def test_a_quote_that_no_agent_said_is_discarded_and_settles_nothing(quote):
    report = diagnose(RUN, judge=claiming(("2.3", 1, quote)))
    assert (report.findings, report.discarded) == ((), 1)
    assert report.not_assessed == {"2.3": "the judge's quote is not in the run"}


@pytest.mark.parametrize("reply", ["All fine!", "{}", '{"findings": ["2.3"]}', ""])
def test_an_unreadable_reply_assesses_nothing(reply):
    report = diagnose(RUN, judge=FunctionModel(lambda messages: reply), disable="all")
    assert report.not_assessed == dict.fromkeys(MODES, "the judge's reply could not be read")


def test_a_judge_that_fails_leaves_the_detectors_findings():
    def refuse(messages):
        raise ModelError("The key was refused.")

    report = diagnose(trace(*HIDDEN_FAILURE), judge=FunctionModel(refuse))
    assert [found.mode for found in report.findings] == ["1.1", "2.4", "3.3"]
    assert "The key was refused." in report.judge_error
    assert report.not_assessed["2.3"] == "the judge failed"


def test_a_long_run_is_read_whole_in_parts_up_to_a_limit():
    prompts = []
    model = FunctionModel(lambda messages: prompts.append(messages[-1].text) or '{"findings": []}')
    model.context_tokens = 4000
    report = diagnose(trace(user("Count."), says("§" * 15_000), says("The end.")), judge=model)
    assert (len(prompts) > 2, "".join(prompts).count("§"), report.not_assessed) == (True, 15_000, {})

    prompts.clear()
    report = diagnose(trace(user("Count."), says("x" * 7000 * MAX_PARTS)), judge=model)
    assert not prompts
    assert f"the limit is {MAX_PARTS}" in report.not_assessed["2.3"]
