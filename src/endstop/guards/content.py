"""The guards that a policy's `guards` section asks for. They are filters that can miss: no proof rests on them.

The finders compile many patterns, so they are imported only where a guard is wanted.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.guards.masks import Masks
from endstop.kernel.guard import Guard
from endstop.policy.guard_section import ACTIONS, PLACES
from endstop.policy.ir import Filter, Policy

if TYPE_CHECKING:
    from endstop.guards.finders.classifiers import Classifier
    from endstop.guards.screen import Screen


def from_policy(policy: Policy) -> tuple[Guard, ...]:
    """Make the guards that a policy asks for, in the file's order. `Agent` and `Gate` call this themselves."""
    if not policy.guards:
        return ()
    from endstop.guards.untrusted import marks

    screens = _screens(policy, policy.guards)
    # Marks come last, so that the other guards see each result in its own form.
    last = [guard for screen in screens if screen.entry.kind == "untrusted" for guard in marks(screen, policy)]
    return (*(guard for screen in screens for guard in screen.guards()), *last)


def masks_of(policy: Policy | None) -> Masks | None:
    """The masks for those of a policy's guards that need no run, if it has any."""
    entries = [entry for entry in policy.guards if entry.kind in ("find", "words", "patterns")] if policy else []
    return Masks(_screens(policy, entries)) if policy and entries else None


def _screens(policy: Policy, entries: Iterable[Filter]) -> list[Screen]:
    from endstop.guards.screen import Screen
    from endstop.guards.searches import search_for

    screens = []
    untrusted = [tool for entry in policy.guards if entry.kind == "untrusted" for tool in entry.tools]
    for entry in entries:
        try:
            if entry.kind == "grounded":  # an answer may report what a stranger wrote, but a call must not act on it
                searches = {"args": search_for(entry, untrusted), "output": search_for(entry)}
                screens += [Screen(replace(entry, on=(place,)), searches[place]) for place in entry.on]
            else:
                screens.append(Screen(entry, search_for(entry)))
        except UsageError as error:
            where = f"{policy.path}:{entry.line}"
            raise PolicyError(f"{where}: the guard {entry.name!r} cannot be set up. {error}") from None
    return screens


def moderation(
    classifier: Classifier,
    labels: Iterable[str],
    *,
    threshold: float = 0.6,
    on: Iterable[str] = ("input", "output"),
    action: str = "block",
    role: str = "operator",
) -> tuple[Guard, ...]:
    """What `moderate` in a policy gives, for a classifier that is a function of your own."""
    from endstop.guards.screen import Screen
    from endstop.guards.searches import classifying

    sought, places = _several(labels), _several(on)
    for given, options in [(action, ACTIONS), *((place, PLACES) for place in places)]:
        if given not in options:
            raise UsageError(f"moderation cannot take {given!r}. {suggestion(given, options)}")
    if not (sought and places and 0 < threshold <= 1):
        raise UsageError("moderation needs a label, a place, and a threshold above 0 and at most 1.")
    entry = Filter("moderation", "moderate", sought, places, _several(action)[0], (), role, "", threshold=threshold)
    return tuple(Screen(entry, classifying(entry, classifier, threshold)).guards())


def _several(names: Iterable[str]) -> tuple[Any, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
