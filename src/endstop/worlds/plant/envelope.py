"""Where a plant may be. Each limit, the fence and each barrier is a margin, which is negative outside."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from endstop.core.errors import UsageError
from endstop.worlds.plant.interface import Ranges, State, checked_ranges, is_number

Polygon = Sequence[tuple[float, float]]
_Edge = tuple[float, float, float, float, float]  # its start, its extent, and the square of its length

FENCE = "geofence"


class Geofence:
    """Inside one polygon and outside each of `keep_out`, on a plane. `x` and `y` name the state's coordinates."""

    def __init__(self, inside: Polygon, keep_out: Sequence[Polygon] = (), *, x: str = "x", y: str = "y") -> None:
        self._inside, self._keep_out = _edges(inside), [_edges(zone) for zone in keep_out]
        self._x, self._y = x, y

    def __call__(self, state: State) -> float:
        """The distance to the nearest boundary, negative where the plant may not be."""
        x, y = state[self._x], state[self._y]
        return min([_depth(self._inside, x, y), *[-_depth(zone, x, y) for zone in self._keep_out]])

    def reach(self, start: State, end: State) -> float:
        return math.hypot(end[self._x] - start[self._x], end[self._y] - start[self._y])


def _edges(polygon: Polygon) -> list[_Edge]:
    for corner in polygon:
        if not (isinstance(corner, tuple | list) and len(corner) == 2 and all(map(is_number, corner))):
            raise UsageError(f"A geofence's corner is {corner!r}. Give two finite numbers, as (x, y).")
    sides = [(x, y, u - x, v - y) for (x, y), (u, v) in zip(polygon, [*polygon[1:], *polygon[:1]], strict=True)]
    edges = [(x, y, dx, dy, dx * dx + dy * dy) for x, y, dx, dy in sides if dx or dy]
    if len(edges) < 3:
        raise UsageError(f"A geofence's polygon needs three different corners or more, and {polygon!r} has fewer.")
    return edges


def _depth(edges: list[_Edge], x: float, y: float) -> float:
    nearest, is_inside = math.inf, False
    for start_x, start_y, dx, dy, square in edges:
        px, py = x - start_x, y - start_y
        along = (px * dx + py * dy) / square
        along = 0.0 if along < 0 else 1.0 if along > 1 else along
        if (distance := math.hypot(px - along * dx, py - along * dy)) < nearest:
            nearest = distance
        if (py < 0) != (py < dy) and px < py * dx / dy:
            is_inside = not is_inside
    return nearest if is_inside else -nearest


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """The commands and states that are allowed.

    `commands` gives each actuator's range, and `limits` the ranges of the state.

    A barrier is a function of the state that must stay at 0 or above, and may fall no faster than `exp(-decay * t)`:
    the discrete form of a control barrier function. `clearance` gives, by the name of a limit, a
    barrier or "geofence", the room that forecasts must leave for the twin's error.
    """

    commands: Ranges
    limits: Ranges = field(default_factory=dict)
    fence: Geofence | None = None
    barriers: Mapping[str, Callable[[State], float]] = field(default_factory=dict)
    decay: float = 1.0
    clearance: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        commands, limits = checked_ranges(self.commands, "range"), checked_ranges(self.limits, "limit")
        self.__dict__.update(
            commands=commands, limits=limits, barriers=dict(self.barriers), clearance=dict(self.clearance)
        )
        names = [*limits, *self.barriers, *([FENCE] if self.fence else [])]
        if not commands or not names or len(set(names)) < len(names):
            raise UsageError("An envelope needs commands, and limits, barriers or a fence, each with its own name.")
        for name, room in self.clearance.items():
            if name not in names or not (is_number(room) and room >= 0):
                raise UsageError(f"The clearance {name}={room!r} must be from 0 up, and for one of: {names}.")
        if not (is_number(self.decay) and self.decay > 0):
            raise UsageError(f"`decay` is {self.decay!r}. Give a rate above 0, for each second.")

    def margins(self, state: State) -> dict[str, float]:
        found = {name: min(state[name] - low, high - state[name]) for name, (low, high) in self.limits.items()}
        if self.fence:
            found[FENCE] = self.fence(state)
        for name, barrier in self.barriers.items():
            found[name] = margin = barrier(state)
            # False is 0, which would count as inside. A float is let by first, as this runs at every step.
            if type(margin) is not float and (isinstance(margin, bool) or not isinstance(margin, Real)):
                raise UsageError(f"The barrier {name} gave {margin!r:.40}. Give a margin, which is negative outside.")
        return found

    def breached(self, state: State) -> list[str]:
        """The names of what this state breaks. What is not a number breaks."""
        if unreadable := [name for name, value in state.items() if not math.isfinite(value)]:
            return unreadable
        return [name for name, margin in self.margins(state).items() if not margin >= 0]
