"""The policies for AgentDojo. benchmarks/injection.py runs the suites themselves."""

import pytest

from endstop.proof import check
from tests.support import ROOT


@pytest.mark.heavy
@pytest.mark.parametrize("suite", ["banking", "slack", "travel", "workspace"])
def test_every_property_is_proved(suite):
    report = check(ROOT / "examples" / "dojo" / f"{suite}.yaml", seconds=600)
    assert {result.verdict for result in report.properties.values()} == {"proved"}
