"""A plant in simulated time, for examples and for testing an envelope before any hardware moves."""

from endstop.worlds.plant.interface import Command, Dynamics, Reading, State
from endstop.worlds.plant.safety import SafetyLayer


class Simulation:
    """A plant in simulated time.

    `dynamics` is the truth, which may differ from the twin. Once a command lapses, `safe` applies.
    """

    def __init__(self, dynamics: Dynamics, state: State, *, safe: Command) -> None:
        self.dynamics, self.state, self.time = dynamics, dict(state), 0.0
        self._safe = dict(safe)
        self._command, self._until = self._safe, 0.0

    @property
    def command(self) -> Command:
        return self._command if self.time < self._until - 1e-9 else self._safe

    def now(self) -> float:
        return self.time

    def sense(self) -> Reading:
        return Reading(dict(self.state), self.time)

    def apply(self, command: Command, until: float) -> None:
        self._command, self._until = dict(command), until

    def advance(self, seconds: float) -> None:
        """One step of the dynamics, with no layer."""
        self.state |= self.dynamics(self.state, self.command, seconds)
        self.time += seconds

    def run(self, layer: SafetyLayer, seconds: float) -> None:
        """Let time pass, with the layer ticking."""
        for _ in range(round(seconds / layer.period)):
            layer.tick()
            self.advance(layer.period)
