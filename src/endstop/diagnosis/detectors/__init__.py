"""Every deterministic detector, and which are on by default."""

from collections.abc import Collection

from endstop.core.errors import UsageError, suggestion
from endstop.diagnosis.detectors import calls, claims, flow
from endstop.diagnosis.detectors.base import DETECTORS, Detector, Hit

__all__ = ["DETECTORS", "Detector", "Hit", "calls", "chosen", "claims", "flow"]

# Off are those that did not tell faulty runs from clean ones in benchmarks/diagnosis.py. A test holds them to that.
_OFF = {
    "guessed-argument",
    "promised-not-done",
    "unanswered-request",
    "unchecked-figure",
}
FOR_TEAMS = frozenset(DETECTORS) - _OFF - {"claimed-not-done", "looping-message"}
FOR_ONE_AGENT = frozenset(DETECTORS) - _OFF - {"repeated-message"}


def chosen(*, team: bool, enable: Collection[str] = (), disable: Collection[str] = ()) -> list[Detector]:
    """The defaults, with `enable` and without `disable`. Each holds detectors' names, or "all".

    Disabling all leaves just those enabled.
    """
    on, off = _named(enable), _named(disable)
    names = on if off == DETECTORS.keys() else ((FOR_TEAMS if team else FOR_ONE_AGENT) | on) - off
    return [each for name, each in DETECTORS.items() if name in names]


def _named(names: Collection[str]) -> frozenset[str]:
    listed = [names] if isinstance(names, str) else names
    for name in listed:
        if name != "all" and name not in DETECTORS:
            raise UsageError(f"There is no detector {name!r}. {suggestion(name, ['all', *DETECTORS])}")
    return frozenset(DETECTORS if "all" in listed else listed)
