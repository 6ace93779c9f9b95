"""The list of runs, the form that starts one, and a run's own page."""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from endstop.console.cards import cards_at
from endstop.console.diagrams import MAX_NODES, branches_of, nodes_drawing
from endstop.console.history import History, version_of
from endstop.console.pages.layout import Kept, Moment, Number, Word, framed
from endstop.console.pages.overview import PERIODS
from endstop.console.rendering import link
from endstop.console.routing import Segment, Served, Who
from endstop.console.service import Service
from endstop.console.tokens import OPERATOR, Caller
from endstop.core import events as ev
from endstop.core.note_graphs import graphs
from endstop.core.outcome import ANSWERED, Why
from endstop.diagnosis import MODES, Finding, diagnose
from endstop.runtime.run_info import RunDetail
from endstop.runtime.timeline import Row
from endstop.traces.formats.journals import trace_of

RUNS_SHOWN, CALLS_SHOWN, ROWS_SHOWN, READINGS_SHOWN, GRAPHS_SHOWN = 50, 5, 100, 50, 12

_RESUMABLE = (Why.INTERRUPTED, Why.ERROR, Why.MODEL_ERROR, Why.IN_DOUBT, Why.CONTEXT_TOO_LONG)

router = APIRouter()


@router.get("/runs")
def runs(
    request: Request,
    service: Served,
    q: Word = "",
    status: Word = "",
    agent: Word = "",
    period: Literal["", "day", "week", "month"] = "",
    since: Moment = None,
    until: Moment = None,
    after: Word = "",
) -> Response:
    since = since or (datetime.now(UTC) - timedelta(days=PERIODS[period][1]) if period else None)
    query, q = {"q": q, "status": status, "agent": agent, "since": since, "until": until}, q.strip()
    where: dict[str, Any] = {"status": status or None, "agent": agent or None, "since": since, "until": until}
    is_id = q and service.runs.list(limit=1, prefix=q) and not service.runs.page(limit=1, search=q, **where).runs
    where["prefix" if is_id else "search"] = q
    found = service.runs.page(limit=RUNS_SHOWN, after=after, **where)
    listed = [run for run in service.current(found.runs) if status in ("", run.status)]

    def draw() -> dict[str, Any]:
        has_words, ids = q and listed and not is_id and not after, {run.run_id for run in listed}
        matches = service.runs.search(q, since=since, until=until) if has_words else ()
        return {
            "runs": listed,
            "calls": service.standing([it for it in matches if it.call_id and it.run_id in ids][:CALLS_SHOWN]),
            "query": query,
            "statuses": sorted({*service.runs.counts(), status} - {""}),
            "agents": sorted({*service.agents, *service.gates, *(run.agent for run in listed), agent} - {""}),
            "newest": after and link("/runs", **query),
            "older": found.next and link("/runs", **query, after=found.next),
            "has_agents": bool(service.agents),
        }

    return framed(request, "runs.html", "Runs", draw, live=(listed, found.next))


@router.get("/start")
def start(request: Request, service: Served) -> Response:
    """The form that starts a run. The form names its run, so that sending it twice starts only one."""
    return framed(request, "start.html", "Runs", lambda: {"agents": service.agents, "run_id": secrets.token_hex(6)})


@router.get("/runs/{run_id}")
def run(
    request: Request,
    service: Served,
    caller: Who,
    run_id: Segment,
    kept: Kept,
    tab: Literal["timeline", "graphs", "diagnosis"] = "timeline",
    before: Number = 0,
    after: Number = 0,
    call: Word = "",
    time: Number = 0,
) -> Response:
    summary = service.summary(run_id, whole=True)

    def timeline(history: History, detail: RunDetail) -> dict[str, Any]:
        ledger, state = history.ledger, history.policy_state()
        can_act = OPERATOR in caller.roles and detail.agent in service.agents and not ledger.owner
        changes, where = state.changes if state else {}, {"before": before, "after": after, "time": time}
        window = history.timeline().window(ROWS_SHOWN, history.unread, changes, call=call, **where)
        _name_granters(service, history, window.rows)
        return {
            "window": window,
            "versions": ledger.versions,
            "policy": ledger.versions.policy and service.policies.get(summary.agent),
            "context": ledger.context,
            "state": [*state.readings(READINGS_SHOWN + 1).items()] if state else [],
            "most_readings": READINGS_SHOWN,
            "has_totals": bool(state and (state.policy.limits or state.policy.shared)),
            "can_send": can_act,
            "budget": service.budget_of(history) if can_act and detail.status not in ANSWERED else None,
        }

    def draw() -> dict[str, Any]:
        detail = service.runs.get(run_id)
        with service.runs.history(run_id) as history:
            places = [*((run_id, each.id) for each in history.pending), *(it for it in kept if it[0] == run_id)]
            values = {
                "run": detail,
                "title": detail.title or f"Run {run_id}",
                "tab": tab,
                "is_waiting": bool(history.pending),
                "actions": _actions(service, caller, detail, history),
                "problem": _problem(service, history),
            }
            if tab == "timeline":
                values |= timeline(history, detail)
            else:
                entries = history.index.entries.copy()
        if tab == "graphs":
            return values | {"drawings": _drawings(entries), "most_nodes": MAX_NODES}
        if tab == "diagnosis":
            return values | _diagnosis(run_id, entries)
        return values | {"cards": cards_at(service, caller, places)}

    inbox = [item.key for item in service.watcher.items()] if summary.status not in ANSWERED else ()
    live = version_of(service.store, run_id), service.local.problems.get(run_id), kept, inbox
    return framed(request, "run.html", "Runs", draw, live=live)


def _name_granters(service: Service, history: History, rows: Sequence[Row]) -> None:
    """Say who gave each new budget among these rows."""
    events = ((row, history.index.entries[row.seq - 1].event) for row in rows if row.seq)
    if grants := [row for row, event in events if isinstance(event, ev.Resumed) and event.budget]:
        names = service.budget_granters(history.ledger.run_id)
        for row in (row for row in grants if row.seq in names):
            row.aside = f"given by {names[row.seq]}"


def _actions(service: Service, caller: Caller, detail: RunDetail, history: History) -> list[str]:
    if OPERATOR not in caller.roles or detail.status in ANSWERED:
        return []
    is_stuck = detail.status in _RESUMABLE or detail.status.startswith("budget")
    can_resume = detail.agent in service.agents and (is_stuck or detail.run_id in service.local.problems)
    is_open = history.live or history.ledger.open or history.ledger.owner or detail.status == "queued"
    return ["resume"] * can_resume + ["cancel"] * bool(is_open and not history.ledger.stop)


def _problem(service: Service, history: History) -> str:
    ledger = history.ledger
    if history.unread and not (history.live or ledger.owner or ledger.agent in service.agents):
        return f"This server has no agent {ledger.agent!r}, so the run goes on when its own process resumes it."
    return "" if history.live else service.local.problems.get(ledger.run_id, "")


def _diagnosis(run_id: str, entries: list[ev.Entry]) -> dict[str, Any]:
    """A run's findings. Findings that read the same are shown as the first of them, with their number."""
    diagnosis, alike = diagnose(trace := trace_of(run_id, entries)), dict[tuple[str, ...], list[Finding]]()
    for each in diagnosis.findings:
        alike.setdefault((each.mode, each.agent, each.reason, each.evidence), []).append(each)
    findings = [(group[0], len(group)) for group in alike.values()]
    return {"diagnosis": diagnosis, "findings": findings, "steps": trace.steps, "modes": MODES}


def _drawings(entries: list[ev.Entry]) -> list[tuple[str, object, int]]:
    found = list(graphs(entries).items())[:GRAPHS_SHOWN]
    branches = branches_of(entries)
    if any(node.parents for node in branches.values()):
        found.append(("Branches", branches))
    return [(_heading(topic), nodes_drawing(nodes), len(nodes)) for topic, nodes in found]


def _heading(topic: str) -> str:
    """The heading of a graph. A search's topic ends in a random tag, which says nothing to a reader."""
    name = re.sub(r"-[0-9a-f]{8}$", "", topic).replace("_", " ")
    return name[:1].upper() + name[1:]
