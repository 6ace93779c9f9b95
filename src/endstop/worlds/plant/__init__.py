"""Acting on a physical plant: capability tokens, a digital twin, and a safety layer that no planner can overrule."""

from endstop.worlds.plant.envelope import Envelope, Geofence
from endstop.worlds.plant.interface import Plant, Reading, Refused
from endstop.worlds.plant.safety import SafetyLayer, Trip
from endstop.worlds.plant.simulation import Simulation
from endstop.worlds.plant.tokens import Token
from endstop.worlds.plant.tools import plant_tools
from endstop.worlds.plant.twin import Forecast, Twin

__all__ = [
    "Envelope", "Forecast", "Geofence", "Plant", "Reading", "Refused", "SafetyLayer", "Simulation", "Token", "Trip",
    "Twin", "plant_tools",
]  # fmt: skip
