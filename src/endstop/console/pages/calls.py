"""Finding a call, and why it was allowed, asked about or denied."""

from typing import Any

from fastapi import APIRouter, Request, Response

from endstop.console.errors import NotFound
from endstop.console.history import version_of
from endstop.console.operator_api import arguments_of
from endstop.console.pages.layout import Moment, Word, framed
from endstop.console.rendering import link
from endstop.console.routing import Segment, Served
from endstop.core.outcome import micros, moment
from endstop.runtime.operator.explanation import explain
from endstop.runtime.operator.search import DECISIONS

MATCHES_SHOWN = 50

router = APIRouter()


@router.get("/search")
def search(
    request: Request,
    service: Served,
    q: Word = "",
    tool: Word = "",
    arg: Word = "",
    rule: Word = "",
    decision: Word = "",
    since: Moment = None,
    until: Moment = None,
    before: Moment = None,
) -> Response:
    named = {"tool": tool.strip(), "rule": rule.strip(), "decision": decision}
    query = {"q": q, "arg": arg, **named, "since": since, "until": until}

    def draw() -> dict[str, Any]:
        filters: dict[str, Any] = {name: value or None for name, value in named.items()}
        args = arguments_of(["=".join(part.strip() for part in arg.split("=", 1))] if arg.strip() else [])
        found = service.runs.search(
            q, args=args, since=since, until=before or until, limit=MATCHES_SHOWN + 1, **filters
        )
        # The next page begins with the first match that this one has no room for.
        rest = found[MATCHES_SHOWN:] and moment(micros(found[-1].at) + 1).isoformat()
        return {
            "matches": service.standing(found[:MATCHES_SHOWN]),
            "query": query,
            "decisions": DECISIONS,
            "newest": before and link("/search", **query),
            "older": rest and link("/search", **query, before=rest),
        }

    return framed(request, "search.html", "Search", draw)


@router.get("/runs/{run_id}/calls/{call_id}")
def call(request: Request, service: Served, run_id: Segment, call_id: Segment) -> Response:
    summary = service.summary(run_id, whole=True)

    def draw() -> dict[str, Any]:
        with service.runs.history(run_id) as history:
            timeline = history.timeline()
            if call_id not in history.ledger.calls or not (row := timeline.row_of(call_id, history.unread)):
                raise NotFound(f"Run {run_id!r} has no call {call_id[:200]!r}.")
            entries, context = history.index.entries.copy(), history.ledger.context
            values = {"asked": timeline.request_before(row.seq), "standing": history.standing(call_id)}
        found = next(each for each in explain(service.store, run_id, entries, call_id) if each.call_id == call_id)
        current = service.policies.get(summary.agent)
        has_changed = bool(current and found.policy_digest not in ("", current.digest))
        return {"call": found, "run": summary, "row": row, "context": context, "has_changed": has_changed, **values}

    return framed(request, "call.html", "Runs", draw, live=version_of(service.store, run_id))
