"""What a detector is: a pure function of one action and the actions before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from endstop.core.codec import Json
from endstop.diagnosis.actions import Action, Kind, Past
from endstop.diagnosis.failure_modes import MODES


class Hit(NamedTuple):
    """What a detector found.

    `evidence` is quoted from the action judged, and `origin` is an earlier action where the trouble began.
    """

    reason: str
    evidence: str
    origin: Action | None = None


Check = Callable[[Action, Past], Hit | None]
Needs = Literal["", "calls", "roles", "addressees"]


@dataclass(frozen=True)
class Detector:
    """A rule that finds one failure mode.

    `needs` is what a run must have for this detector's silence to mean anything.
    """

    name: str
    mode: str
    kinds: tuple[Kind, ...]
    guard: str
    needs: Needs
    check: Check


DETECTORS: dict[str, Detector] = {}


def detector(mode: str, *kinds: Kind, guard: str = "", needs: Needs = "") -> Callable[[Check], Check]:
    """Register a check of the given kinds of action, under its own name."""

    def register(check: Check) -> Check:
        name = check.__name__.replace("_", "-")
        DETECTORS[name] = Detector(name, mode, kinds, guard or MODES[mode].guard, needs, check)
        return check

    return register


def leaves(value: Json, name: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a call's arguments, with the name of the field that holds it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, name)
