"""Runs, denials and cost over time, and the rules that deny most."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from endstop.console.pages.layout import framed
from endstop.console.routing import Served
from endstop.core import events as ev
from endstop.core.codec import loads
from endstop.core.outcome import micros
from endstop.journal import Store
from endstop.journal.chain import unseal
from endstop.journal.search import Entry, tag
from endstop.runtime.operator.search import MAX_MATCHES
from endstop.runtime.run_info import HourTotal

PERIODS = {"day": ("Last 24 hours", 1), "week": ("Last 7 days", 7), "month": ("Last 30 days", 30)}
RULES_SHOWN = 15

router = APIRouter()


@router.get("/overview")
def overview(request: Request, service: Served, period: Literal["day", "week", "month"] = "day") -> Response:
    def draw() -> dict[str, Any]:
        is_hourly, now = period == "day", datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        step, count = (timedelta(hours=1), 24) if is_hourly else (timedelta(days=1), PERIODS[period][1])
        first = (now if is_hourly else now.replace(hour=0)) - step * (count - 1)
        groups: list[list[HourTotal]] = [[] for _ in range(count)]
        for hour in service.runs.totals(since=first, until=first + step * count):
            groups[min((hour.start - first) // step, count - 1)].append(hour)
        buckets = [
            HourTotal(
                first + step * at, *(sum(getattr(h, name) for h in hours) for name in ("runs", "denials", "cost"))
            )
            for at, hours in enumerate(groups)
        ]
        return {
            "buckets": buckets,
            "unit": "hour" if is_hourly else "day",
            "format": "%H:%M" if is_hourly else "%d %b",
            "period": period,
            "periods": PERIODS,
            "step": step,
            "counts": sorted(service.runs.counts().items(), key=lambda pair: -pair[1]),
            "pending": len(service.watcher.items()),
            **_ranking(service.store, first),
        }

    return framed(request, "overview.html", "Overview", draw)


def _rules_of(store: Store, call: Entry) -> list[str]:
    """The rules that denied a call.

    The index lists the roles that were asked beside the rules that denied, so a denial with several is read.
    """
    rules: list[str] = loads(call.rules)
    row = store.row(call.run, call.seq) if rules[1:] and call.decision == "deny" else None
    event = unseal(row).event if row and row.body else None
    return list(event.result.rules) if isinstance(event, ev.Returned) else rules


def _ranking(store: Store, since: datetime) -> dict[str, Any]:
    """The rules by how many calls each denied, or in shadow mode would have."""
    found = {
        it: store.search("", [tag("decision", it)], micros(since), None, MAX_MATCHES) for it in ("deny", "would-deny")
    }
    counts = {
        it: Counter(rule for call in calls for rule in set(_rules_of(store, call))) for it, calls in found.items()
    }
    ranked = sorted((counts["deny"] + counts["would-deny"]).items(), key=lambda it: (-it[1], it[0]))[:RULES_SHOWN]
    return {
        "rules": [(rule, counts["deny"][rule], counts["would-deny"][rule]) for rule, _ in ranked],
        "counted": MAX_MATCHES if any(len(each) == MAX_MATCHES for each in found.values()) else 0,
    }
