import asyncio

import pytest

from endstop.proof import check
from endstop.sizing import classify
from endstop.traces import read_traces
from examples.booking.controllers import NAMES
from examples.booking.run import PROPERTY, run_many


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.heavy
def test_each_controller_runs_is_of_its_class_and_never_books_without_confirmation(name):
    agent, endings = asyncio.run(run_many(name, "runs.db", 15))
    assert 5 < endings["booked"] < 15
    assert classify(agent).kind == name
    assert check(agent.policy, findings=False).properties[PROPERTY].verdict == "proved"
    stopped = 0
    for trace in read_traces("runs.db"):
        confirmed = set()
        for made in trace.calls:
            if made.tool == "confirm" and not made.result.error:
                confirmed.add(made.args["flight"])
            elif made.tool == "book" and made.args["flight"] not in confirmed:
                assert made.result.refused
                stopped += 1
    assert stopped, "the script must try to book without confirmation"
