"""The pages. They only read: their forms go to the API. A live one is fetched again whenever its version changes."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from endstop.console.cards import Card, cards_of
from endstop.console.door import cookie_name
from endstop.console.drawings import MAX_NODES, branches_of, nodes_drawing, policy_drawing
from endstop.console.history import History, read_history, version_of
from endstop.console.rendering import page, sign_in_page
from endstop.console.routing import Segment, Served, Who
from endstop.console.service import NotFound, Service, refusal
from endstop.console.timeline import rows_of
from endstop.console.tokens import GATE, OPERATOR, SESSION_SECONDS, Caller
from endstop.console.watching import items_of
from endstop.core.codec import digest
from endstop.core.errors import UsageError
from endstop.core.graphs import graphs
from endstop.core.outcome import ANSWERED, Why
from endstop.diagnosis import MODES, diagnose
from endstop.runtime.runs import HourTotal, RunDetail
from endstop.traces.formats.journals import trace_of

CARDS_SHOWN, RUNS_SHOWN, ROWS_SHOWN, GRAPHS_SHOWN = 20, 50, 300, 12

_PERIODS = {"day": ("Last 24 hours", 1), "week": ("Last 7 days", 7), "month": ("Last 30 days", 30)}
_PERIOD_NAMES = [(value, text) for value, (text, _) in _PERIODS.items()]
_RESUMABLE = (Why.INTERRUPTED, Why.ERROR, Why.MODEL_ERROR, Why.IN_DOUBT, Why.CONTEXT_TOO_LONG)
_SENDABLE = (*ANSWERED, Why.CANCELLED, Why.BLOCKED, Why.NO_PROGRESS, Why.NEEDS_CLARIFICATION)
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

router = APIRouter(include_in_schema=False)

Word = Annotated[str, Query(max_length=300)]


def framed(
    request: Request, template: str, section: str, draw: Callable[[], dict[str, Any]], *, live: object = None
) -> Response:
    """`live` is what a live page depends on. While that and the minute stay the same, it is not drawn again."""
    caller = request.state.caller
    waiting = sum(not refusal(caller, item) for item in request.app.state.service.watcher.items())
    version = "" if live is None else f'"{digest([ascii(live), waiting, int(time.time() / 60)])}"'
    if version and request.headers.get("if-none-match") == version:
        return Response(status_code=304)
    return page(template, caller=caller, section=section, waiting=waiting, version=version, **draw())


@router.post("/sign-in")
async def sign_in(request: Request, service: Served) -> Response:
    form = {name: values[0] for name, values in parse_qs((await request.body()).decode("latin-1")).items()}
    token, next = form.get("token", "").strip(), form.get("next", "/")
    next = next if _LOCAL_PATH.fullmatch(next) and not next.startswith("/sign-") else "/"
    caller = await asyncio.to_thread(service.tokens.identify, token)
    if caller is None or GATE in caller.roles:
        return sign_in_page(
            next, "That token is for a gate." if caller else "That token is unknown, revoked or expired."
        )
    session = await asyncio.to_thread(service.tokens.open_session, token)
    response, is_secure = RedirectResponse(next, 303), request.headers.get("origin", "").startswith("https:")
    # Lax, so that the link in an announcement opens. No GET changes anything.
    response.set_cookie(cookie_name(request), session, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
def sign_out(request: Request, service: Served) -> Response:
    service.tokens.close_session(request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request))
    return response


@router.get("/")
def inbox(
    request: Request, service: Served, caller: Who, everyone: bool = False, skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    items = service.watcher.items()
    chosen = [item for item in items if everyone or not refusal(caller, item)]
    shown = chosen[skip : skip + CARDS_SHOWN]

    def draw() -> dict[str, Any]:
        cards: dict[str, Card] = {}
        for run_id in {item.pending.run_id for item in shown}:
            with suppress(UsageError):  # it has just been removed
                history = read_history(service.store, run_id)
                cards |= {card.item.key: card for card in cards_of(history, items_of(history), caller)}
        ordered, more = [cards[item.key] for item in shown if item.key in cards], len(chosen[skip + CARDS_SHOWN :])
        return {"cards": ordered, "everyone": everyone, "total": len(items), "skip": skip, "more": more}

    return framed(request, "inbox.html", "Inbox", draw, live=[len(items), [(each.key, each.signed) for each in shown]])


@router.get("/runs")
def runs(
    request: Request,
    service: Served,
    caller: Who,
    q: Word = "",
    status: Word = "",
    agent: Word = "",
    period: Literal["", "day", "week", "month"] = "",
    after: Word = "",
) -> Response:
    chosen, q = {"q": q, "status": status, "agent": agent, "period": period}, q.strip()
    since = datetime.now(UTC) - timedelta(days=_PERIODS[period][1]) if period else None
    where: dict[str, Any] = {"status": status or None, "agent": agent or None, "since": since}
    is_id = q and service.runs.list(limit=1, prefix=q) and not service.runs.page(limit=1, search=q, **where).runs
    where["prefix" if is_id else "search"] = q
    found = service.runs.page(limit=RUNS_SHOWN, after=after, **where)
    kept = {name: value for name, value in chosen.items() if value}

    def draw() -> dict[str, Any]:
        statuses = sorted({*service.runs.counts(), status} - {""})
        agents = sorted({*service.agents, *service.gates, *(run.agent for run in found.runs), agent} - {""})
        return {
            "runs": found.runs,
            "chosen": chosen,
            "is_filtered": bool(kept),
            "statuses": [(name, name.replace("_", " ").capitalize()) for name in statuses],
            "agents": [(name, name) for name in agents],
            "periods": _PERIOD_NAMES,
            "newest": after and f"/runs?{urlencode(kept)}",
            "older": found.next and f"/runs?{urlencode(kept | {'after': found.next})}",
            "can_start": bool(service.agents) and OPERATOR in caller.roles,
        }

    return framed(request, "runs.html", "Runs", draw, live=found)


@router.get("/start")
def start(request: Request, service: Served) -> Response:
    return framed(request, "start.html", "Runs", lambda: {"agents": service.agents})


@router.get("/runs/{run_id}")
def run(
    request: Request,
    service: Served,
    caller: Who,
    run_id: Segment,
    tab: Literal["timeline", "graphs", "diagnosis"] = "timeline",
    before: int | None = None,
) -> Response:
    summary = service.summary(run_id, whole=True)
    policy = service.policies.get(summary.agent)

    def draw() -> dict[str, Any]:
        history, detail = (
            read_history(service.store, run_id, policy if tab == "timeline" else None),
            service.runs.get(run_id),
        )
        ledger = history.ledger
        values = {
            "run": detail,
            "title": detail.title or f"Run {run_id}",
            "tab": tab,
            "cards": cards_of(history, items_of(history), caller),
            "actions": _actions(service, caller, detail, history),
            "limit": _spent_limit(service, detail, history),
            "can_send": OPERATOR in caller.roles and detail.agent in service.agents and detail.status in _SENDABLE,
            "problem": _problem(service, history),
        }
        if tab == "graphs":
            return values | {"drawings": _drawings(history), "most_nodes": MAX_NODES}
        if tab == "diagnosis":
            return values | {"diagnosis": diagnose(trace_of(run_id, history.entries)), "modes": MODES}
        rows = list(rows_of(history))
        end = len(rows) if before is None else sum(0 < row.seq < before for row in rows)
        first = max(0, end - ROWS_SHOWN)
        values |= {"rows": rows[first:end], "earlier": first, "later": end < len(rows), "versions": ledger.versions}
        return values | {"policy": ledger.versions.policy and policy, "context": ledger.context, "state": history.state}

    live = version_of(service.store, run_id), service.local.problems.get(run_id)
    return framed(request, "run.html", "Runs", draw, live=live)


def _actions(service: Service, caller: Caller, detail: RunDetail, history: History) -> list[str]:
    if OPERATOR not in caller.roles or detail.status in ANSWERED:
        return []
    is_stuck = detail.status in _RESUMABLE or detail.status.startswith("budget")
    can_resume = detail.agent in service.agents and (is_stuck or detail.run_id in service.local.problems)
    is_open = history.live or history.ledger.open or history.ledger.owner or detail.status == "queued"
    return ["resume"] * can_resume + ["cancel"] * bool(is_open and not history.ledger.stop)


def _spent_limit(service: Service, detail: RunDetail, history: History) -> tuple[str, object] | None:
    """The name and size of the limit that ended the run, if it is one number."""
    name = detail.status.removeprefix("budget_")
    if detail.agent not in service.agents or name not in ("steps", "tokens", "cost", "seconds"):
        return None
    return name, getattr(service.budget_of(history), name)


def _problem(service: Service, history: History) -> str:
    ledger = history.ledger
    if history.unread and not (history.live or ledger.owner or ledger.agent in service.agents):
        return f"This server has no agent {ledger.agent!r}, so the run goes on when its own process resumes it."
    return "" if history.live else service.local.problems.get(ledger.run_id, "")


def _drawings(history: History) -> list[tuple[str, object, int]]:
    found = list(graphs(history.entries).items())[:GRAPHS_SHOWN]
    branches = branches_of(history.entries)
    if any(node.parents for node in branches.values()):
        found.append(("Branches", branches))
    return [(_heading(topic), nodes_drawing(nodes), len(nodes)) for topic, nodes in found]


def _heading(topic: str) -> str:
    """A search's topic ends in a random tag, which says nothing to a reader."""
    name = re.sub(r"-[0-9a-f]{8}$", "", topic).replace("_", " ")
    return name[:1].upper() + name[1:]


@router.get("/overview")
def overview(request: Request, service: Served, period: Literal["day", "week", "month"] = "day") -> Response:
    def draw() -> dict[str, Any]:
        is_hourly, now = period == "day", datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        step, count = (timedelta(hours=1), 24) if is_hourly else (timedelta(days=1), _PERIODS[period][1])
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
            "periods": _PERIOD_NAMES,
            "counts": sorted(service.runs.counts().items(), key=lambda pair: -pair[1]),
            "pending": len(service.watcher.items()),
        }

    return framed(request, "overview.html", "Overview", draw)


@router.get("/policies")
async def policies(request: Request, service: Served) -> Response:
    if service.policies:
        return await policy(request, service, next(iter(service.policies)))
    return framed(request, "policy.html", "Policies", lambda: {"policy": None})


@router.get("/policies/{name}")
async def policy(request: Request, service: Served, name: Segment) -> Response:
    if (found := service.policies.get(name)) is None:
        raise NotFound(f"This server has no agent or gate {name[:200]!r} with a policy.")
    analysis = service.proofs.of(found)

    def draw() -> dict[str, Any]:
        drawing = policy_drawing(analysis["diagram"]) if analysis and analysis["diagram"] else None
        values = {"policy": found, "name": name, "names": list(service.policies), "file": Path(found.path).name}
        return values | {"analysis": analysis, "drawing": drawing}

    return await asyncio.to_thread(
        framed, request, "policy.html", "Policies", draw, live=None if analysis else "proving"
    )
