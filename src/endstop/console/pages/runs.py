"""The list of runs, the form that starts one, and a run's own page."""

import re
import secrets
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from endstop.console.cards import cards_at
from endstop.console.drawings import MAX_NODES, branches_of, nodes_drawing
from endstop.console.history import History, read_history, version_of
from endstop.console.pages.frame import Kept, Moment, Number, Word, framed
from endstop.console.pages.overview import PERIODS
from endstop.console.rendering import link
from endstop.console.routing import Segment, Served, Who
from endstop.console.service import Service
from endstop.console.timeline import rows_of, window
from endstop.console.tokens import OPERATOR, Caller
from endstop.core.graphs import graphs
from endstop.core.outcome import ANSWERED, Why
from endstop.diagnosis import MODES, diagnose
from endstop.runtime.runs import RunDetail
from endstop.traces.formats.journals import trace_of

RUNS_SHOWN, CALLS_SHOWN, ROWS_SHOWN, GRAPHS_SHOWN = 50, 5, 300, 12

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
        has_words, ids = q and not is_id and not after, {run.run_id for run in listed}
        matches = service.runs.search(q, since=since, until=until) if has_words else ()
        return {
            "runs": listed,
            "calls": [match for match in matches if match.call_id and match.run_id in ids][:CALLS_SHOWN],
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
    """The form names its run, so that sending it twice starts only one."""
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
    policy = service.policies.get(summary.agent)

    def draw() -> dict[str, Any]:
        history = read_history(service.store, run_id, policy if tab == "timeline" else None)
        ledger, detail = history.ledger, service.runs.get(run_id)
        can_act = OPERATOR in caller.roles and detail.agent in service.agents and not ledger.owner
        values = {
            "run": detail,
            "title": detail.title or f"Run {run_id}",
            "tab": tab,
            "is_waiting": bool(history.pending),
            "actions": _actions(service, caller, detail, history),
            "problem": _problem(service, history),
        }
        if tab == "graphs":
            return values | {"drawings": _drawings(history), "most_nodes": MAX_NODES}
        if tab == "diagnosis":
            trace = trace_of(run_id, history.entries)
            return values | {"diagnosis": diagnose(trace), "steps": trace.steps, "modes": MODES}
        rows = rows_of(history, service.granters(history))
        places = [*((run_id, each.id) for each in history.pending), *(it for it in kept if it[0] == run_id)]
        machine = history.log.state.machine
        return values | {
            "cards": cards_at(service, caller, places, history),
            "window": window(rows, ROWS_SHOWN, before=before, after=after, call=call, time=time),
            "versions": ledger.versions,
            "policy": ledger.versions.policy and policy,
            "context": ledger.context,
            "state": history.state,
            "has_totals": bool(machine and (machine.policy.limits or machine.policy.shared)),
            "can_send": can_act,
            "budget": service.budget_of(history) if can_act and detail.status not in ANSWERED else None,
        }

    inbox = [item.key for item in service.watcher.items()] if summary.status not in ANSWERED else ()
    live = version_of(service.store, run_id), service.local.problems.get(run_id), kept, inbox
    return framed(request, "run.html", "Runs", draw, live=live)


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
