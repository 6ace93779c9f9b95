import pytest

from endstop.diagnosis import diagnose
from tests.diagnosis.runs import HIDDEN_FAILURE, calls, says, trace, user

ORDER = says("Please look for the opening hours of the city museum.", "Lead (-> Surfer)")
START = (user("When does it open?"), ORDER, says("A page of adverts.", "Surfer"))
FURTHER = (says("Click on.", "Lead (-> Surfer)"), says("It opens at 9.", "Surfer"))
CODE = says("```python\nopen('x')\n```", "Coder")


@pytest.mark.parametrize(
    ("parts", "blamed"),
    [
        pytest.param(HIDDEN_FAILURE, ("agent", 1), id="where the earliest fault began"),
        pytest.param(
            (
                says("Task.", "Lead"),
                says("Plan.", "Planner"),
                CODE,
                says("exitcode: 1", "Terminal"),
                says("No.", "Lead"),
            ),
            ("Coder", 2),
            id="the first code that failed",
        ),
        pytest.param((user("Go."), calls("get_x", "1"), calls("set_x", "2"), says("Set.")), ("agent", 3), id="a write"),
        pytest.param((user("Go."), calls("get_x", "1"), says("It is 2.")), ("agent", 3), id="the last word"),
        pytest.param((*START, *FURTHER), ("Surfer", 4), id="the work that the answer rests on"),
        pytest.param((*START, ORDER, says("More.", "Surfer"), *FURTHER), ("Surfer", 2), id="the work before a stall"),
        pytest.param((says("Task.", "A"), says("It is 3.", "B"), says("Agreed.", "C")), ("B", 1), id="the first work"),
    ],
)
def test_blame_falls_on(parts, blamed):
    blame = diagnose(trace(*parts, reward=0)).blame
    assert (blame.agent, blame.step) == blamed


def test_a_success_has_findings_but_no_blame():
    report = diagnose(trace(*HIDDEN_FAILURE, reward=1))
    assert report.findings
    assert report.blame is None
