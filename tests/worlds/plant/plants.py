"""Two unrelated plants: a rover in a fenced yard, and the fleet example's battery. Each differs from its twin."""

import math
import random

from endstop.worlds.plant import Envelope, Geofence, Reading, SafetyLayer, Simulation, Twin
from examples.fleet import vehicles

STOP = {"vx": 0.0, "vy": 0.0}
EAST, NORTH = {"vx": 1.0, "vy": 0.0}, {"vx": 0.0, "vy": 1.0}
YARD = Envelope(
    commands={"vx": (-3, 3), "vy": (-3, 3)},
    limits={"speed": (-1, 2.5)},
    fence=Geofence([(0, 0), (12, 0), (12, 6), (6, 6), (6, 10), (0, 10)], keep_out=[[(7, 2), (9, 2), (8, 4)]]),
    barriers={"worker": lambda state: math.hypot(state["x"] - 3, state["y"] - 7) - 1},
    decay=2,
    clearance={"geofence": 0.3, "worker": 0.3, "speed": 0.2},
)


def in_yard(state):
    """The same yard, worked out with none of the envelope's code."""
    x, y = state["x"], state["y"]
    in_pond = y > 2 and y - 2 < 2 * (x - 7) and y - 2 < 2 * (9 - x)
    in_fence = x >= 0 and y >= 0 and ((x <= 12 and y <= 6) or (x <= 6 and y <= 10))
    return in_fence and not in_pond and (x - 3) ** 2 + (y - 7) ** 2 >= 1 and state["speed"] <= 2.5


def drive(state, command, seconds, lag=0.2):
    """The velocity follows the command with a lag, so the rover cannot stop at once."""
    left = math.exp(-seconds / lag)
    du, dv = state["u"] - command["vx"], state["v"] - command["vy"]
    u, v = command["vx"] + du * left, command["vy"] + dv * left
    x = state["x"] + command["vx"] * seconds + du * lag * (1 - left)
    y = state["y"] + command["vy"] * seconds + dv * lag * (1 - left)
    return {"x": x, "y": y, "u": u, "v": v, "speed": math.hypot(u, v)}


class Rover(Simulation):
    """It is 10% slower to respond than its twin. `fault` edits each reading."""

    def __init__(self, x=2.0, y=2.0, noise=0.0):
        state = {"x": x, "y": y, "u": 0.0, "v": 0.0, "speed": 0.0}
        super().__init__(lambda *given: drive(*given, lag=0.22), state, safe=STOP)
        self.noise, self.random, self.fault = noise, random.Random(0), lambda reading: reading

    def sense(self):
        values = {name: value + self.random.uniform(-self.noise, self.noise) for name, value in self.state.items()}
        return self.fault(Reading(values, self.now()))


def guarded(plant, step=drive, envelope=YARD, **options):
    twin = Twin(step, settle=0.8, tolerance={"x": 0.06, "y": 0.06})
    return SafetyLayer(plant, twin, envelope, **{"safe": STOP, "period": 0.1, "watchdog": 1.0} | options)


def rover(**options):
    plant = Rover(**options)
    layer = guarded(plant)
    return plant, layer, layer.grant(1e6)


def battery():
    state = {"temperature": 47.0, "ambient": 42.0, "resistance": 3.0, "coolant_flow": 1.0}
    plant = Simulation(vehicles.true_thermal, state, safe=vehicles.PARKED)
    twin = Twin(vehicles.thermal, settle=5, tolerance={"temperature": 0.5})
    layer = SafetyLayer(plant, twin, vehicles.ENVELOPE, safe=vehicles.PARKED, period=5, watchdog=50)
    return plant, layer, layer.grant(1e6)
