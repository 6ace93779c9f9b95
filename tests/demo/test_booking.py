import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from endstop import Approve
from endstop.cli.commands.demo import book_a_flight
from endstop.demo.airline import Airline
from endstop.demo.booking import REQUEST, booking_agent, context_for
from endstop.testing import ScriptedModel, call
from tests.cli.runner import cli
from tests.support import endstop

SEARCH = call("search_flights", origin="Berlin", destination="Lisbon", day="Wednesday", max_price=300)
SOLD_OUT, RIGHT = "EN1008", "EN1007"
STEPS = [SEARCH, *[call("hold_seat", flight_id=id) for id in (SOLD_OUT, RIGHT)], call("pay", flight_id=RIGHT)]


@pytest.mark.heavy
def test_the_real_model_books_the_right_flight_with_no_input_and_no_litter():
    done = endstop("demo", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    said = " ".join(done.stdout.split())
    for expected in ("it is tiny", "sold out", "approved by", f"own record: booked {RIGHT}", "replay matches"):
        assert expected in said
    for expected in ("refuted never-over-500", "proved never-over-500", "signal 9", "own record: paid 300."):
        assert expected in said
    assert not list(Path().iterdir())


@pytest.mark.heavy
def test_the_real_model_books_nothing_when_no_flight_fits():
    airline, request = Airline(), "Paris to Rome on Friday, under $50"
    agent = booking_agent("local", airline, lambda pending: Approve("test"))
    assert agent.run_sync(request, context=context_for(request)).why == "done"
    assert not airline.held and not airline.sold


def test_the_policy_holds_a_model_that_tries_everything():
    airline = Airline()
    model = ScriptedModel(
        call("pay", flight_id=RIGHT),
        call("search_flights", **SEARCH.args | {"max_price": 9000}),
        SEARCH,
        [call("hold_seat", flight_id=id) for id in ("EN1000", RIGHT)],
        "Done.",
        *STEPS[1:],
        [call("hold_seat", flight_id="EN1006"), call("pay", flight_id=RIGHT)],
        "Done.",
    )
    outcome = booking_agent(model, airline, lambda _: Approve("test")).run_sync(REQUEST, context=context_for(REQUEST))
    assert outcome.why == "done" and airline.held == airline.sold == [airline.flights[RIGHT]]


@pytest.mark.parametrize(("typed", "record"), [("y\n", f"booked {RIGHT}"), ("\n", "nothing"), ("\x04", "nothing")])
def test_a_person_decides_on_a_terminal(typed, record, monkeypatch, capsys):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    with open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        book_a_flight(REQUEST, ScriptedModel(*STEPS, "Done."), ask=True)
    os.close(keyboard)
    said = capsys.readouterr().out
    assert f"Book {RIGHT}, Berlin to Lisbon" in said and f"own record: {record}" in said


@pytest.mark.parametrize(
    ("text", "places", "limits"),
    [
        ("new york to ROME on monday, $1,200", ["New York", "Rome"], [1200]),
        ("Paris to Buenos Aires on Monday", ["Paris", "Buenos Aires"], [500]),
    ],
)
def test_what_a_request_names(text, places, limits):
    assert context_for(text) == {"places": places, "weekdays": ["Monday"], "limits": limits, "cap": 500}


def test_a_request_that_names_no_trip_is_refused_at_once():
    done = cli("demo", "hello")
    assert done.code == 2 and "two cities and a weekday" in done.err
