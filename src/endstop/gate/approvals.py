"""Requests to people: asking once, expiry, edits, and keeping two roles to two people."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from endstop.core import events as ev
from endstop.core.codec import Json
from endstop.core.decisions import Approve, Decision, Reject
from endstop.policy import Breach

EXPIRY = Reject(by="")


@dataclass
class Request:
    """What one role was asked about one effect, and their decision once there is one."""

    event: ev.Awaiting
    decision: Decision | None = None

    def has_expired(self, now: int) -> bool:
        """Whether it is too late to give an approval, or to use one that was given."""
        return now > (self.event.expires or now) and isinstance(self.decision, Approve | None)


Requests = Mapping[str, Request]  # by role


class Rules(NamedTuple):
    """How long an approval lasts from when it is asked for, and whether two roles need two people."""

    seconds: float | None = None
    distinct: bool = False


def consult(
    requests: Requests,
    id: str,
    asks: Iterable[tuple[str, str]],
    rules: Rules,
    now: int,
    seq: int,
    *,
    question: bool = False,
) -> tuple[dict[str, Decision | None], list[ev.Event]]:
    """Each role's decision as of `now`, and the events that ask a new role or end a request that has expired.

    `asks` holds roles with what to tell them. `seq` is the number of the last event before these.
    """
    decisions: dict[str, Decision | None] = {}
    events: list[ev.Event] = []
    for role, text in asks:
        if role in decisions:
            continue
        if (request := requests.get(role)) is None:
            expires = now + int(rules.seconds * 1e6) if rules.seconds and not question else None
            pending = f"{'q' if question else 'a'}{seq + len(events) + 1}"
            events.append(ev.Awaiting(id, pending, role, text, question, expires, rules.distinct))
            decisions[role] = None
        elif request.has_expired(now):
            events.append(ev.Decided(request.event.pending, EXPIRY))
            decisions[role] = EXPIRY
        else:
            decisions[role] = request.decision
    return decisions, events


def rejection(decisions: Mapping[str, Decision | None]) -> Breach | None:
    """The first rejection among the roles' decisions, as the reason for a denial."""
    return next((Breach(role, it.describe(role)) for role, it in decisions.items() if isinstance(it, Reject)), None)


def decisions_of(requests: Requests) -> dict[str, Decision | None]:
    return {role: request.decision for role, request in requests.items()}


def pending_edit(requests: Requests, args: dict[str, Json]) -> tuple[str, dict[str, Json]] | None:
    """The role that changed `args` in approving them, and the new ones. After a rejection no edit counts."""
    if not requests or rejection(decisions_of(requests)):
        return None
    for role, request in requests.items():
        if isinstance(request.decision, Approve) and (edited := args | (request.decision.args or {})) != args:
            return role, edited
    return None


def has_signed(requests: Requests, role: str, decision: Decision) -> bool:
    """Whether `role` needs another person than this one, who has already approved the same effect."""
    if not (isinstance(decision, Approve) and requests[role].event.distinct):
        return False
    others = [request.decision for other, request in requests.items() if other != role]
    return decision.by.strip().casefold() in [it.by.strip().casefold() for it in others if isinstance(it, Approve)]
