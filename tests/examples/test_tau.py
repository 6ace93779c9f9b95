import runpy

import pytest

from endstop.proof import check
from tests.support import ROOT

TAU = ROOT / "examples" / "tau"


@pytest.mark.heavy
@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_every_property_is_proved(domain):
    report = check(TAU / f"{domain}.yaml", seconds=300, findings=False)
    assert {result.verdict for result in report.properties.values()} == {"proved"}


def test_the_published_airline_figures(data, capsys):
    runs = [data(name) / "airline" / "runs" for name in ("tau-bench", "tau2-bench")]
    runpy.run_path(str(TAU / "score.py"))["main"](TAU / "airline.yaml", *runs)
    caught, right, *_ = capsys.readouterr().out.splitlines()
    assert caught == "389 runs; 132 hold a wrong write, and in 57 of them one is denied"
    assert right == "98 right writes; 11 are denied"
