import math
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from endstop import UsageError
from endstop.worlds.plant import Envelope, Geofence, Reading, Refused
from tests.worlds.plant.plants import EAST, NORTH, STOP, YARD, Rover, drive, guarded, in_yard, rover


def moving():
    plant, layer, token = rover()
    layer.submit(token, EAST, 3)
    plant.run(layer, 0.5)
    assert plant.command == EAST and not layer.tripped
    return plant, layer, token


def test_a_twin_that_misspells_a_value_passes_nothing():
    layer = guarded(Rover(), step=lambda state, command, seconds: {"X": state["x"] + command["vx"] * seconds})
    with pytest.raises(Refused, match="'X', which the sensors do not read"):
        layer.submit(layer.grant(100), EAST, 50)


def test_a_forecast_cannot_be_endless():
    with pytest.raises(UsageError, match="settle"):
        guarded(Rover(), period=1e-9)


def test_a_command_runs_for_its_time_and_as_the_twin_foresaw():
    plant, layer, token = rover()
    forecast = layer.submit(token, EAST, 1)
    plant.run(layer, 1)
    assert plant.state["x"] == pytest.approx(forecast.state["x"], abs=0.03) and forecast.state["x"] > 2.7
    plant.run(layer, 5)
    assert plant.command == STOP and not layer.tripped and plant.state["x"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("start", "command", "seconds", "problem"),
    [
        ((2, 2), {"vx": -1, "vy": 0}, 3, "break geofence"),
        ((2, 2), {"vx": -1, "vy": 0}, 1.6, "could not be stopped short of geofence"),
        ((5, 3), EAST, 6, "break geofence"),  # it would end beyond the pond
        ((5, 8), EAST, 2, "break geofence"),  # the corner that the yard lacks
        ((2, 2), {"vx": 2, "vy": 2}, 0.5, "break speed"),
        ((3, 3), {"vx": 0, "vy": 2.2}, 1.5, "barrier worker too fast"),
        ((2, 2), {"vx": 4, "vy": 0}, 1, "from -3 to 3"),
        ((2, 2), {"vx": math.nan, "vy": 0}, 1, "must be a number"),
        ((2, 2), {"vx": True, "vy": 0}, 1, "must be a number"),
        ((2, 2), {"vx": 10**400, "vy": 0}, 1, "must be a number"),
        ((2, 2), {"vx": 1}, 1, "exactly"),
        ((2, 2), None, 1, "could not be checked"),
        *[((2, 2), STOP, seconds, "seconds must be") for seconds in (math.nan, math.inf, 0, -1, 1e9, "1")],
    ],
)
def test_what_is_refused_moves_nothing(start, command, seconds, problem):
    plant, layer, token = rover(x=start[0], y=start[1])
    with pytest.raises(Refused, match=problem):
        layer.submit(token, command, seconds)
    plant.run(layer, 1)
    assert (plant.state["x"], plant.state["y"]) == start and not layer.tripped


def test_a_barrier_lets_the_same_place_be_reached_slowly():
    _, layer, _ = rover(x=3, y=3)
    assert layer.foresee({"vx": 0, "vy": 0.5}, 4.8).problem == ""


def test_a_zone_thinner_than_a_step_cannot_be_jumped():
    wall = [(3.05, 0), (3.051, 0), (3.051, 9), (3.05, 9)]
    envelope = Envelope(commands=YARD.commands, fence=Geofence([(0, 0), (9, 0), (9, 9), (0, 9)], [wall]))
    assert "geofence" in guarded(Rover(), envelope=envelope).foresee(EAST, 3).problem


def test_a_command_cannot_be_changed_once_it_is_checked():
    plant, layer, token = rover()
    layer.submit(token, command := dict(EAST), 1)
    command["vx"] = -3
    plant.run(layer, 0.2)
    assert plant.command == EAST


def with_values(**changes):
    return lambda reading: replace(reading, values={**reading.values, **changes})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (with_values(x=math.nan), "sensor"),
        (with_values(u=math.inf), "sensor"),
        (with_values(y=None), "sensor"),
        (lambda reading: Reading({"x": 2.3, "y": 2, "speed": 1}, reading.at), "sensor"),
        (lambda reading: replace(reading, at=0.1), "sensor"),
        (lambda reading: replace(reading, at=99), "sensor"),
        (lambda reading: replace(reading, at=math.nan), "sensor"),
        (lambda reading: 1 / 0, "sensor"),
        (lambda reading: None, "sensor"),
        (with_values(x=2.3), "twin"),  # stuck, under fresh times
        (with_values(x=-1), "envelope"),
    ],
)
def test_a_bad_sensor_trips_it_until_it_is_reset(fault, cause, caplog):
    plant, layer, token = moving()
    plant.fault = fault
    plant.run(layer, 0.2)
    assert (layer.tripped.cause, plant.command) == (cause, STOP) and cause in caplog.text
    if cause != "twin":
        with pytest.raises(Refused):
            layer.reset()
    plant.fault = lambda reading: reading
    with pytest.raises(Refused, match="tripped"):
        layer.submit(token, EAST, 1)
    layer.reset()
    plant.run(layer, 0.2)
    assert plant.command == STOP  # the old command does not come back
    layer.submit(token, NORTH, 1)
    plant.run(layer, 0.2)
    assert plant.command == NORTH and len(layer.trips) == 1


@pytest.mark.parametrize("broken", [lambda *given: {"x": math.nan}, lambda *given: 1 / 0])
def test_a_broken_twin_refuses_and_trips(broken):
    steps, plant = [drive], Rover()
    layer = guarded(plant, lambda *given: steps[-1](*given))
    layer.submit(token := layer.grant(9), EAST, 1)
    steps.append(broken)
    with pytest.raises(Refused, match="could not be checked"):
        layer.submit(token, NORTH, 1)
    plant.run(layer, 0.1)
    assert (layer.tripped.cause, plant.command) == ("fault", STOP)


def test_a_running_command_is_checked_at_every_tick():
    worker, plant = {"x": 9.0}, Rover()
    layer = guarded(plant, envelope=replace(YARD, barriers={"worker": lambda s: worker["x"] - s["x"]}), watchdog=None)
    layer.submit(layer.grant(9), EAST, 3)
    plant.run(layer, 0.5)
    worker["x"] = 4.0
    plant.run(layer, 5)
    assert layer.tripped.cause == "envelope" and 3 < plant.state["x"] < 4


def test_the_watchdog_trips_on_silence_and_only_the_commander_feeds_it():
    plant, layer, token = moving()
    for _ in range(2):
        layer.heartbeat(token)
        plant.run(layer, 0.8)
    assert not layer.tripped
    layer.heartbeat(layer.grant(9))
    plant.run(layer, 0.4)
    assert (layer.tripped.cause, plant.command) == ("watchdog", STOP)


def test_if_the_layer_itself_dies_the_device_stops_inside():
    plant, layer, token = rover(x=10, y=5)
    layer.submit(token, EAST, 1.3)
    plant.run(layer, 1)
    for _ in range(100):
        plant.advance(0.1)
    assert plant.command == STOP and in_yard(plant.state)
    layer.tick()
    assert layer.tripped.cause == "stalled"


class LiveRover(Rover):
    """Its clock stands still unless the test moves it, so a busy machine trips nothing, but the threads are real."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def apply(self, command, until):
        super().apply(command, until)
        self.sent.append(command)

    def wait_for(self, command):
        self.sent.clear()
        deadline = time.monotonic() + 60
        while command not in self.sent:
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("fate", ["hangs", "crashes", "hangs in a forecast"])
def test_on_real_threads_it_outlives_its_planner(fate):
    plant, freed = LiveRover(), threading.Event()

    def step(state, command, seconds):
        if command == NORTH:
            freed.wait()
        return drive(state, command, seconds)

    layer = guarded(plant, step, period=0.02, watchdog=0.03)

    def planner():
        layer.submit(token := layer.grant(9), EAST, 1)
        {"hangs": freed.wait, "crashes": lambda: 1 / 0}.get(fate, lambda: layer.submit(token, NORTH, 1))()

    with layer.running():
        (thread := threading.Thread(target=planner)).start()
        try:
            plant.wait_for(EAST)
            plant.time += 0.04
            plant.wait_for(STOP)
        finally:
            freed.set()
            thread.join()
        assert (layer.tripped.cause, layer.command) == ("watchdog", STOP)


def test_on_real_threads_a_sensor_that_hangs_trips_it():
    plant, stuck, freed = LiveRover(), threading.Event(), threading.Event()
    with guarded(plant, period=0.02).running() as layer:
        layer.submit(layer.grant(9), EAST, 1)
        plant.wait_for(EAST)
        plant.fault = lambda reading: (stuck.set(), freed.wait(), reading)[-1]
        assert stuck.wait(60)
        plant.time += 0.1
        plant.wait_for(STOP)
        freed.set()
        assert layer.tripped.cause == "stalled"


def test_leaving_the_block_stops_the_plant():
    plant = LiveRover()
    with pytest.raises(ZeroDivisionError), guarded(plant, period=0.02).running() as layer:
        layer.submit(layer.grant(9), EAST, 1)
        plant.wait_for(EAST)
        raise ZeroDivisionError
    assert (layer.tripped.cause, plant.command) == ("stopped", STOP)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Geofence([(0, 0), (1, 1)]),
        lambda: Geofence([(0, 0), (1, 1), (math.nan, 2)]),
        lambda: Envelope(commands={"a": (0, 1)}),
        lambda: replace(YARD, limits={"speed": (2, 1)}),
        lambda: replace(YARD, clearance={"fence": 1}),
        lambda: guarded(Rover(), safe={"vx": 9, "vy": 0}),
        lambda: guarded(Rover(), watchdog=math.nan),
        lambda: guarded(Rover(), period=0),
    ],
)
def test_bad_settings(make):
    with pytest.raises(UsageError):
        make()


@pytest.mark.parametrize("kind", [bool, np.bool_])
def test_a_barrier_that_gives_a_truth_value_passes_nothing(kind):
    plant = Rover()
    layer = guarded(plant, envelope=replace(YARD, barriers={"worker": lambda state: kind(state["x"] < -1)}))
    with pytest.raises(Refused, match="barrier worker gave"):
        layer.submit(layer.grant(9), EAST, 1)
    plant.run(layer, 0.1)
    assert (layer.tripped.cause, plant.command) == ("fault", STOP)
