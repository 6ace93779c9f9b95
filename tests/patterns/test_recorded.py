"""What SmolLM3-3B really replied, in `benchmarks/reasoning.py`, still takes each case to the same end."""

import pytest

from benchmarks.reasoning import Recorded, read
from benchmarks.reasoning_cases import CASES, EXAMPLES

RESULTS = read()
SLOW = ["rag", *EXAMPLES]  # they load the cross-encoder, or start a server
REPLAYED = [name for name in CASES if name != "ops"]  # whose replies name commits, and those differ in each run


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.heavy] * (name in SLOW)) for name in REPLAYED])
def test_the_recorded_replies_lead_to_the_recorded_outcome(name):
    recorded = RESULTS[name]
    outcome, right = CASES[name](model := Recorded(recorded["replies"]))
    assert (outcome.why, outcome.value, right) == (recorded["why"], recorded["value"], recorded["right"])
    assert not model.unused
