"""What SmolLM3-3B really replied, in `benchmarks/reasoning.py`, still takes each pattern to the same end."""

import pytest

from benchmarks.reasoning import Recorded, read
from benchmarks.reasoning_cases import PATTERNS

RESULTS = read()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.heavy] * (name == "rag"))  # it loads the cross-encoder
        for name in PATTERNS
        if "why" in RESULTS.get(name, ())
    ],
)
def test_the_recorded_replies_lead_to_the_recorded_outcome(name):
    recorded = RESULTS[name]
    outcome, right = PATTERNS[name](model := Recorded(recorded["replies"]))
    assert (outcome.why, outcome.value, right) == (recorded["why"], recorded["value"], recorded["right"])
    assert not model.unused
