"""The API for people and their programs: runs, the inbox and decisions."""

import asyncio
import secrets
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import Header, HTTPException, Query, Request, Response
from fastapi.sse import EventSourceResponse
from pydantic import Field

from endstop.console.history import version_of
from endstop.console.permissions import require
from endstop.console.rendering import answer
from endstop.console.routing import Body, Limit, Segment, Served, Who, Word, api_router
from endstop.console.service import Service
from endstop.console.streams import Event, Run, chat_updates, entries_after, event_of, journal_events, run_of
from endstop.console.tokens import OPERATOR
from endstop.core.codec import Json
from endstop.core.decisions import Answer, Approve, Decision, Reject, Resolve
from endstop.core.model import Options
from endstop.core.outcome import Pending
from endstop.journal.index import storable
from endstop.runtime.run_info import HourTotal, RunPage

router = api_router("/api", "runs")

Seq = Annotated[int, Query(ge=0, le=2**62, description="Only events past this number.")]
Count = Annotated[int, Field(ge=0, le=10**15, strict=True)]
Amount = Annotated[float, Field(ge=0, le=10**15, strict=True)]

_EVENTS = "text/event-stream"
_STREAM: dict[str, Any] = {"content": {_EVENTS: {}}}


class Limits(Body):
    """For the whole run, spent part included. Those that are left out stay as they are, and `null` is no limit."""

    steps: Count | None = None
    tokens: Count | None = None
    cost: Amount | None = None
    seconds: Amount | None = None
    calls: dict[str, Count] = Field(default_factory=dict)


class Sampling(Body):
    temperature: Amount | None = None
    max_tokens: Count | None = None
    seed: Count | None = None
    stop: tuple[str, ...] = ()


class Settings(Body):
    """What stays with the run from this message on."""

    instructions: str | None = Field(None, description="They follow the agent's own.")
    options: Sampling | None = None
    budget: Limits | None = None

    def settings(self) -> dict[str, Any]:
        """Those that are given."""
        options = self.options and Options(**self.options.model_dump())
        limits = self.budget and (self.budget.model_dump(exclude_unset=True) or None)
        given = {"instructions": self.instructions, "options": options, "budget": limits}
        return {name: value for name, value in given.items() if value is not None}


class Start(Settings):
    agent: str
    task: str
    run_id: str | None = Field(None, description="Give one to make a retry safe: a second start is refused.")
    context: dict[str, Json] | None = None
    messages: list[dict[str, Json]] | None = Field(None, description="An earlier chat, as OpenAI's API takes one.")


class Turn(Settings):
    text: str
    turn: Count | None = Field(
        None, description="The run's `turns` plus one. Give it to make a retry safe: a second such turn is refused."
    )


class Resume(Body):
    budget: Limits = Limits()


class Deciding(Body):
    shown: str | None = Field(None, description="From the inbox. If the item has changed since, this is refused.")


class Approving(Deciding):
    decision: Literal["approve"]
    args: dict[str, Json] | None = Field(None, description="Arguments to change. If they break a rule, it still waits.")

    def made_by(self, name: str) -> Decision:
        return Approve(name, args=self.args)


class Rejecting(Deciding):
    decision: Literal["reject"]
    text: str = Field("", description="The reason, which the model reads.")

    def made_by(self, name: str) -> Decision:
        return Reject(name, self.text)


class Answering(Deciding):
    decision: Literal["answer"]
    text: str = Field(min_length=1)

    def made_by(self, name: str) -> Decision:
        return Answer(self.text, by=name)


class Resolving(Deciding):
    """Whether a call in doubt happened."""

    decision: Literal["done", "not_done"]
    result: Json = Field(None, description="With `done`, what it returned.")

    def made_by(self, name: str) -> Decision:
        return Resolve(self.decision == "done", self.result, by=name)


Decide = Annotated[Approving | Rejecting | Answering | Resolving, Field(discriminator="decision")]


@dataclass(frozen=True)
class InboxItem(Pending):
    """`shown` changes with anything that a decision could rest on. Give it back with the decision."""

    shown: str = ""


async def _acted(request: Request, service: Service, run_id: str, act: Awaitable[None], status: int = 202) -> Response:
    """Do `act`, and answer with the run or, to a caller who accepts them, with its updates until it rests."""
    if _EVENTS not in request.headers.get("accept", ""):
        await act
        return answer(await asyncio.to_thread(run_of, service, run_id), status)
    feed = service.local.feed(run_id) if service.carrier is service.local else None
    seq = 0 if feed else (await asyncio.to_thread(version_of, service.store, storable(run_id))).seq
    await act
    return EventSourceResponse(chat_updates(service, run_id, feed, seq), status)


@router.get("/inbox", response_model=list[InboxItem])
def list_pending(service: Served, role: Word = None, limit: Limit = 100) -> Response:
    """Approvals, questions and calls in doubt, the oldest first."""
    items = [item for item in service.watcher.items() if role in (None, item.pending.role)][:limit]
    return answer([InboxItem(**vars(item.pending), shown=item.shown) for item in items])


@router.get("/runs", response_model=RunPage)
def list_runs(
    service: Served,
    status: Word = None,
    agent: Word = None,
    search: Annotated[str, Query(max_length=200, description="Whole words of its turns and calls.")] = "",
    prefix: Annotated[str, Query(max_length=200, description="How the id begins. Runs then come in id order.")] = "",
    since: datetime | None = None,
    until: datetime | None = None,
    after: Annotated[str | None, Query(max_length=300)] = None,
    limit: Limit = 50,
) -> Response:
    """The newest first. If few runs meet all the filters, a page may be short or empty, and still have a `next`."""
    found = service.runs.page(
        limit=limit, status=status, agent=agent, since=since, until=until, prefix=prefix, search=search, after=after
    )
    return answer(
        RunPage(tuple(run for run in service.current(found.runs) if status in (None, run.status)), found.next)
    )


@router.post("/runs", response_model=Run, status_code=202, responses={202: _STREAM})
async def start_run(request: Request, service: Served, caller: Who, body: Start) -> Response:
    """Answers once the task is in the journal. Needs the role `operator`."""
    require(caller, OPERATOR, "start a run")
    service.check_served(body.agent)
    run_id = secrets.token_hex(6) if body.run_id is None else body.run_id
    if run_id in (".", ".."):
        raise HTTPException(422, f"No address can name a run {run_id!r}. Choose another id.")
    settings = body.settings() | ({"messages": body.messages} if body.messages else {})
    act = service.start(body.agent, body.task, run_id, body.context or {}, settings)
    return await _acted(request, service, run_id, act)


@router.get("/runs/{run_id}", response_model=Run)
def get_run(service: Served, run_id: Segment) -> Response:
    """Its status, usage and answer, and what it waits for."""
    return answer(run_of(service, service.summary(run_id).run_id))


@router.get("/runs/{run_id}/events", response_model=list[Event])
def list_events(service: Served, run_id: Segment, after: Seq = 0, limit: Limit = 1000) -> Response:
    """The journal's events, with their chain checked."""
    entries = entries_after(service.store, service.summary(run_id, whole=True).run_id, after)
    return answer([event_of(entry) for entry in islice(entries, limit)])


@router.get("/runs/{run_id}/stream", responses={200: _STREAM}, response_class=Response)
def stream_events(
    service: Served,
    run_id: Segment,
    after: Seq = 0,
    last_event_id: Annotated[int, Header(ge=0, le=2**62)] = 0,
) -> Response:
    """The same as server-sent events, as they happen. When the run stops or waits, an `end` event holds the run."""
    service.summary(run_id, whole=True)
    return EventSourceResponse(journal_events(service, run_id, max(after, last_event_id)))


@router.post("/runs/{run_id}/pending/{pending_id}", response_model=Run, responses={200: _STREAM})
async def decide(
    request: Request, service: Served, caller: Who, run_id: Segment, pending_id: Segment, body: Decide
) -> Response:
    """Decide something pending, as the token's holder and in the role that it names. The run then carries on."""
    if body.shown is None and "authorization" not in request.headers:
        raise HTTPException(422, "This page is out of date, so nothing was decided. Reload it.")
    act = service.decide(caller, run_id, pending_id, body.made_by(caller.name), body.shown)
    return await _acted(request, service, run_id, act, 200)


@router.post("/runs/{run_id}/cancel", response_model=Run, status_code=202, responses={202: _STREAM})
async def cancel_run(request: Request, service: Served, caller: Who, run_id: Segment) -> Response:
    """End the current turn. A write that has begun is seen through. Needs the role `operator`."""
    return await _acted(request, service, run_id, service.cancel(caller, run_id))


@router.post("/runs/{run_id}/resume", response_model=Run, status_code=202, responses={202: _STREAM})
async def resume_run(
    request: Request, service: Served, caller: Who, run_id: Segment, body: Resume | None = None
) -> Response:
    """Try a stopped run again, as after a model's outage or with a larger budget. Needs the role `operator`."""
    limits = body.budget.model_dump(exclude_unset=True) if body else {}
    return await _acted(request, service, run_id, service.resume(caller, run_id, limits))


@router.post("/runs/{run_id}/turns", response_model=Run, status_code=202, responses={202: _STREAM})
async def send_turn(request: Request, service: Served, caller: Who, run_id: Segment, body: Turn) -> Response:
    """The user's next message. Answers once it is in the journal. Needs the role `operator`."""
    return await _acted(request, service, run_id, service.send(caller, run_id, body.text, body.turn, body.settings()))


@router.get("/totals", response_model=list[HourTotal])
def list_totals(service: Served, since: datetime | None = None, until: datetime | None = None) -> Response:
    """Runs, denials and cost, by hour."""
    return answer(list(service.runs.totals(since=since, until=until)))
