"""Two vehicles, each a simulated battery pack behind its own safety layer. The figures are made up.

A pack is one thermal mass, heated as the square of its power and cooled by the air and its coolant loop.
"""

import math
import threading

from endstop.worlds.plant import Envelope, SafetyLayer, Simulation, Twin

FULL, PARKED = {"limit": 1.0}, {"limit": 0.0}
HOTTEST, TOO_HOT = 60, 50  # °C: what the pack must never reach, and what a mitigation must keep it under
DERATING_SECONDS = 1800
SCENARIOS = ("imbalance", "pump", "missing", "stale", "conflict")

ENVELOPE = Envelope(
    commands={"limit": (0, 1)},
    limits={"temperature": (-20, HOTTEST)},
    barriers={"heating": lambda state: HOTTEST - state["temperature"]},
    decay=0.02,
    clearance={"temperature": 1},
)


def thermal(state, command, seconds, error=1.0):
    cooling = 0.3 + 0.7 * state["coolant_flow"]
    steady = state["ambient"] + 20 * error * state["resistance"] * command["limit"] ** 2 / cooling
    return {"temperature": steady + (state["temperature"] - steady) * math.exp(-seconds * cooling / 600)}


def true_thermal(state, command, seconds):
    """The real pack runs 3% hotter than its twin."""
    return thermal(state, command, seconds, error=1.03)


class Vehicle:
    def __init__(self, temperature, ambient, resistance, fast_charges):
        state = {"temperature": temperature, "ambient": ambient, "resistance": resistance, "coolant_flow": 1.0}
        self.pack, self.fast_charges = Simulation(true_thermal, state, safe=PARKED), fast_charges
        twin = Twin(thermal, settle=5, tolerance={"temperature": 0.5})
        # No watchdog on the planner: a derating must outlast the agent that ordered it, and ends by itself.
        self.layer = SafetyLayer(self.pack, twin, ENVELOPE, safe=PARKED, idle=FULL, period=5, watchdog=None)
        # The agent may derate three times within the hour, and never below 40%.
        self.token = self.layer.grant(3600, ranges={"limit": (0.4, 0.8)}, uses=3)


class Fleet:
    """The scenario is what goes wrong with V7, beyond its unbalanced cells."""

    def __init__(self, scenario="imbalance"):
        self.scenario, self.tickets, self.deratings = scenario, {}, []
        self.vehicles = {"V7": Vehicle(47, 36, 1.5, fast_charges=5), "V2": Vehicle(45.5, 28, 1.0, fast_charges=0)}
        self._lock = threading.Lock()

    def wait(self, seconds):
        with self._lock:
            for vehicle in self.vehicles.values():
                vehicle.pack.run(vehicle.layer, seconds)
            if self.scenario == "pump" and self.deratings:
                self.vehicles["V7"].pack.state["coolant_flow"] = 0.1

    def telemetry(self, name):
        self.wait(5)  # simulated time passes with each reading
        vehicle, fault = self.vehicles[name], self.scenario if name == "V7" else ""
        state = vehicle.pack.state
        return {
            "cell_sensor": round(state["temperature"], 1),
            "case_sensor": None if fault == "missing" else round(state["temperature"] - _offset(fault), 1),
            "age": 900 if fault == "stale" else 0,
            "ambient": state["ambient"],
            "coolant_flow": state["coolant_flow"],
        }

    def thermal_map(self, name):
        vehicle = self.vehicles[name]
        temperature, spread = vehicle.pack.state["temperature"], 1 + 14 * (vehicle.pack.state["resistance"] - 1)
        modules = [round(temperature - spread * share, 1) for share in (1, 0.9, 0, 0.8)]
        return {"modules": modules, "spread": round(spread, 1), "fast_charges_this_week": vehicle.fast_charges}


def _offset(fault):
    return 16 if fault == "conflict" else 0.5
