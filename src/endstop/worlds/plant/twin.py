"""The digital twin, and the one test that every command must pass on it.

A command is safe if the plant stays in its envelope while the command lasts, and then for as long as the safe command
takes to settle it. So from every state that is let through there is still a way to safety.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from endstop.worlds.plant.envelope import FENCE, Envelope
from endstop.worlds.plant.interface import Command, Dynamics, State, require_positive


@dataclass(frozen=True)
class Forecast:
    """What the twin predicts for a command.

    `state` is where the command ends, or where the `problem` arises. `margins` are the least on the way.
    """

    state: dict[str, float]
    margins: dict[str, float]
    problem: str = ""


@dataclass(frozen=True)
class Twin:
    """A model of the plant. `step(state, command, seconds)` models the plant, and changes nothing.

    `settle` is the longest that the safe command needs to stop the plant from getting worse. `tolerance` gives, for
    values of the state, how far a reading may be from what the twin expected after the one before.
    """

    step: Dynamics
    settle: float
    _: KW_ONLY
    tolerance: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive(settle=self.settle, **{f"tolerance of {name}": most for name, most in self.tolerance.items()})

    def after(self, state: State, command: Command, seconds: float) -> dict[str, float]:
        following = {**state, **self.step(dict(state), dict(command), seconds)}
        if len(following) > len(state):  # a misspelt name would leave the real one unchanged, and every forecast safe
            raise LookupError(f"the twin gave {min(following.keys() - state.keys())!r}, which the sensors do not read")
        if not all(map(math.isfinite, following.values())):
            raise ArithmeticError("the twin gave a value that is not a number")
        return following

    def disagreement(self, expected: State, found: State) -> str:
        for name, most in self.tolerance.items():
            if not abs(found[name] - expected[name]) <= most:
                return f"{name} reads {found[name]:g}, where the twin expected {expected[name]:g}."
        return ""


@dataclass(frozen=True)
class Forecaster:
    """Tries commands on the twin.

    `hold` is how long a command may outlast its end, if the layer dies just after sending it.
    """

    twin: Twin
    envelope: Envelope
    safe: Command
    period: float
    hold: float

    def steps(self, seconds: float) -> int:
        return math.ceil(seconds / self.period - 1e-9)

    def __call__(self, state: State, command: Command, seconds: float, *, running: bool = False) -> Forecast:
        """Forecast a command.

        A command that is `running` needs half the clearance of a new one, so that noise does not trip it.
        """
        margins = self.envelope.margins(state)
        floors = {}
        for name, margin in margins.items():
            room = self.envelope.clearance.get(name, 0.0)
            floors[name] = room / 2 if running else max(room / 2, min(room, margin))
        least, end, own, held = dict(margins), state, self.steps(seconds), self.steps(seconds + self.hold)
        kept = math.exp(-self.envelope.decay * self.period)
        for step in range(1, held + self.steps(self.twin.settle) + 1):
            before, earlier = state, margins
            state = self.twin.after(state, command if step <= held else self.safe, self.period)
            margins = self.envelope.margins(state)
            for name, margin in margins.items():
                problem = ""
                if not margin >= floors[name] or (name == FENCE and self._may_cross(before, state, earlier, margins)):
                    problem = f"It would break {name}" if step <= own else f"It could not be stopped short of {name}"
                elif step <= (own or 1) and name in self.envelope.barriers and margin < kept * earlier[name]:
                    problem = f"It would near the barrier {name} too fast"
                if margin < least[name]:
                    least[name] = margin
                if problem:
                    return Forecast(dict(state), least, f"{problem}, {step * self.period:g} s from now.")
            if step == own:
                end = state
        return Forecast(dict(end), least)

    def _may_cross(self, start: State, end: State, before: State, after: State) -> bool:
        """Whether a step may pass through a forbidden zone.

        Both ends of a step can be allowed, with a thin zone between them.
        """
        assert self.envelope.fence
        return self.envelope.fence.reach(start, end) > before[FENCE] + after[FENCE]
