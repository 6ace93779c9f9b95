"""The inbox, and the page of one card."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from endstop.console.cards import cards_at
from endstop.console.errors import NotFound
from endstop.console.pages.layout import Kept, Word, framed, versions_of
from endstop.console.pending_items import Item
from endstop.console.permissions import refusal
from endstop.console.rendering import link
from endstop.console.routing import Segment, Served, Who
from endstop.core.outcome import micros

CARDS_SHOWN, LINES_SHOWN = 20, 200

router = APIRouter()


def _cursor(item: Item) -> str:
    """An item's place in the order, which stays the same when those before it are decided."""
    return f"{micros(item.since):018}-{item.key}"


def _facets(item: Item) -> dict[str, str]:
    return {"kind": item.pending.kind, "role": item.pending.role, "tool": item.pending.tool, "agent": item.agent}


@router.get("/")
def inbox(
    request: Request,
    service: Served,
    caller: Who,
    kept: Kept,
    everyone: bool = False,
    q: Word = "",
    kind: Word = "",
    role: Word = "",
    tool: Word = "",
    agent: Word = "",
    view: Literal["", "list"] = "",
    after: Word = "",
) -> Response:
    items, wanted = service.watcher.items(), {"kind": kind, "role": role, "tool": tool, "agent": agent}
    mine = [item for item in items if everyone or not refusal(caller, item)]
    chosen = [
        item
        for item in mine
        if all(value in ("", _facets(item)[name]) for name, value in wanted.items())
        and all(word in item.words for word in q.casefold().split())
    ]
    rest = [item for item in chosen if _cursor(item) > after]
    shown, query = rest[: LINES_SHOWN if view else CARDS_SHOWN], {"everyone": everyone and "true", "q": q, **wanted}

    def draw() -> dict[str, Any]:
        places = [] if view else [*((item.pending.run_id, item.pending.id) for item in shown), *kept]
        return {
            "cards": cards_at(service, caller, places),
            "lines": shown,
            "view": view,
            "query": query,
            "options": {name: sorted({*(_facets(it)[name] for it in mine), wanted[name]} - {""}) for name in wanted},
            "total": len(items),
            "unfiltered": len(mine),
            "older": len(chosen) - len(rest),
            "newer": len(rest) - len(shown),
            "next": shown and link("/", **query, view=view, after=_cursor(shown[-1])),
        }

    live = [item.shown for item in items], versions_of(service, kept)
    return framed(request, "inbox.html", "Inbox", draw, live=live)


@router.get("/runs/{run_id}/pending/{pending_id}")
def card(request: Request, service: Served, caller: Who, run_id: Segment, pending_id: Segment) -> Response:
    places = [(service.summary(run_id, whole=True).run_id, pending_id)]

    def draw() -> dict[str, Any]:
        if not (cards := cards_at(service, caller, places)):
            raise NotFound(f"Nothing has waited under the id {pending_id[:50]!r} in run {run_id!r}.")
        return {"cards": cards}

    live = [item.key for item in service.watcher.items()], versions_of(service, places)
    return framed(request, "pending.html", "Inbox", draw, live=live)
